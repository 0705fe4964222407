// The steps of a fused graph, in order. A launch finds its plan as a call of its kernel would, but
// nobody makes the views that it takes. `runtime/steps.py` gives the records.

#pragma once

#include "keys.h"
#include "plans.h"

namespace {

// A kernel's plan for these arguments, if one passes its guards. Else null, maybe with an error.
Ref find_plan(PyObject *kernel, Frame &frame, PyObject *keywords) {
  Ref masks(PyObject_GetAttr(kernel, MASKS));
  Ref plans(masks ? PyObject_GetAttr(kernel, PLANS) : nullptr);
  for (Py_ssize_t index = 0; plans && index < Py_SIZE(masks.get()); ++index) {
    uint64_t mask = PyLong_AsUnsignedLongLong(PyTuple_GET_ITEM(masks.get(), index));
    Ref key(make_key(frame, mask, keywords));
    if (!key) break;
    Ref plan(Py_XNewRef(PyDict_GetItemWithError(plans.get(), key.get())));
    if (plan && passes_guards(*reinterpret_cast<Plan *>(plan.get())->steps, frame)) return plan;
  }
  return nullptr;
}

PyObject *&slot_of(PyObject *slots, PyObject *number) {
  return PySequence_Fast_ITEMS(slots)[PyLong_AsSsize_t(number)];
}

// A window is its offset in bytes, the address of its type, its shape and its strides.
bool look_through(Argument &argument, PyObject *window) {
  if (argument.kind != Argument::ARRAY || !argument.exchange) return false;
  auto *words = reinterpret_cast<const int64_t *>(PyBytes_AS_STRING(window));
  DLTensor &array = argument.array;
  array.data += words[0];
  argument.type = words[1];
  array.rank = int32_t(Py_SIZE(window) / sizeof(int64_t) / 2 - 1);
  array.shape = words + 2;
  array.strides = array.shape + array.rank;
  return true;
}

// Whether it has launched. If not, an error may be set.
bool launch_step(PyObject *record, PyObject *slots) {
  PyObject **fields = PySequence_Fast_ITEMS(record);
  PyObject *kernel = fields[0], *keywords = fields[1], *operands = fields[2], *kept = fields[3];
  Frame frame(nullptr, 0);
  frame.arguments.reserve(Py_SIZE(operands) + 2);
  for (Py_ssize_t index = 0; index < Py_SIZE(operands); ++index) {
    PyObject **operand = PySequence_Fast_ITEMS(PyTuple_GET_ITEM(operands, index));
    PyObject *slot = operand[0], *detail = operand[1];
    PyObject *object = slot == Py_None ? detail : slot_of(slots, slot);
    Argument &argument = frame.arguments.emplace_back(object);
    if (slot != Py_None && detail != Py_None && !look_through(argument, detail)) return false;
  }
  Ref plan(find_plan(kernel, frame, keywords));
  Ref results(plan ? run(*reinterpret_cast<Plan *>(plan.get())->steps, frame) : nullptr);
  for (Py_ssize_t index = 0; results && index < Py_SIZE(kept); ++index) {
    PyObject **pair = PySequence_Fast_ITEMS(PyTuple_GET_ITEM(kept, index)), *result = results.get();
    if (PyTuple_Check(result)) result = PyTuple_GET_ITEM(result, PyLong_AsSsize_t(pair[0]));
    Py_SETREF(slot_of(slots, pair[1]), Py_NewRef(result));
  }
  return bool(results);
}

PyObject *run_steps(PyObject *, PyObject *arguments) {
  PyObject *steps, *slots;
  if (!PyArg_ParseTuple(arguments, "O!O!", &PyTuple_Type, &steps, &PyList_Type, &slots))
    return nullptr;
  for (Py_ssize_t index = 0; index < Py_SIZE(steps); ++index) {
    PyObject **fields = PySequence_Fast_ITEMS(PyTuple_GET_ITEM(steps, index));
    PyObject *function = fields[0], *target = fields[1], *launch = fields[2], *freed = fields[3];
    if (target != Py_None) {
      PyObject *made = PyObject_CallNoArgs(function);
      if (!made) return nullptr;
      Py_SETREF(slot_of(slots, target), made);
    } else if (launch == Py_None || !launch_step(launch, slots)) {
      if (PyErr_Occurred() || !Ref(PyObject_CallOneArg(function, slots))) return nullptr;
    }
    for (Py_ssize_t at = 0; at < Py_SIZE(freed); ++at)
      Py_SETREF(slot_of(slots, PyTuple_GET_ITEM(freed, at)), Py_NewRef(Py_None));
  }
  Py_RETURN_NONE;
}

// The shapes and strides of some arrays, and the numbers among them. Anything else gives None.
PyObject *layouts(PyObject *, PyObject *list) {
  if (!PyList_Check(list)) return PyErr_Format(PyExc_TypeError, "expected a list");
  Frame frame(nullptr, 0);
  for (Py_ssize_t index = 0; index < Py_SIZE(list); ++index) {
    Argument argument(PyList_GET_ITEM(list, index));
    const DLTensor &array = argument.array;
    if (argument.kind == Argument::ARRAY) {
      frame.key.push_back(array.rank);
      frame.key.insert(frame.key.end(), array.shape, array.shape + array.rank);
      frame.key.insert(frame.key.end(), array.strides, array.strides + array.rank);
    } else if (argument.kind != Argument::OTHER) {
      append_value(frame.key, argument);
    } else {
      Py_RETURN_NONE;
    }
  }
  return as_bytes(frame.key);
}

}  // namespace
