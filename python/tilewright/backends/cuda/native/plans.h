// Prepared launches, and the guards on them. `plans.py` packs these records.

#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>

#include "arguments.h"

namespace {

struct Parameter {
  enum : int64_t { CONSTANT, POINTER, INTEGER, FLOAT32, FLOAT64, DESCRIPTOR, TABLE } kind;
  int64_t value;  // The constant's bits, or else a slot.
  int64_t offset;  // From the address of the array in that slot, in bytes.
  // A table holds the next `value` parameters, and has room for `offset` of them.
};
struct Launch { void *function; int64_t programs, threads, shared, parameters; };
struct Copy { int64_t slot, from, to, bytes; };  // Offsets from that array, and from the scratch.
struct Range { int64_t slot; double low, high; };
struct Descriptor {
  uint64_t shape[5], strides[5], word_mask;
  struct { uint16_t reach, skipped; } box[5];  // A copy skips so many after each element.
  uint32_t rank, dtype, swizzle;
};
struct Encoded { char *address = nullptr; TensorMap map; };
struct Dependency {
  enum : int { DICT_ITEM, CELL, ATTRIBUTE, LIST, DICT, CALL } kind;
  PyObject *holder, *key, *value;
};

struct Steps {
  Driver driver;
  void *context, *pool;
  int64_t pool_bytes;  // For scratch arrays, where no array library allocates them.
  std::vector<Copy> copies;  // Of the inputs that an output overlaps.
  std::vector<Launch> launches;
  std::vector<Parameter> parameters;
  std::vector<Descriptor> descriptors;
  std::vector<Encoded> encoded;
  std::vector<Range> ranges;
  std::vector<int64_t> tensors;
  std::vector<Dependency> dependencies;
  PyObject *allocators, *results, *fail;
  PyObject *written_tensors, *is_neg, *is_grad_enabled, *increment_version;
};
struct Plan {
  PyObject_HEAD
  Steps *steps;
  PyObject *fields;  // Owns every object that `steps` points to.
};

bool holds(const Dependency &dependency) {
  auto [kind, holder, key, value] = dependency;
  PyObject *now = nullptr, *name;
  switch (kind) {
    case Dependency::DICT_ITEM:
      if (!(now = PyDict_GetItemWithError(holder, key))) PyErr_Clear();
      break;
    case Dependency::CELL: now = PyCell_GET(holder); break;
    case Dependency::ATTRIBUTE:
      if (!(now = Ref(PyObject_GetAttr(holder, key)).get())) PyErr_Clear();
      break;
    case Dependency::LIST:
      return Py_SIZE(holder) == Py_SIZE(value) &&
             std::equal(&PyTuple_GET_ITEM(value, 0), &PyTuple_GET_ITEM(value, 0) + Py_SIZE(value),
                        PySequence_Fast_ITEMS(holder));
    case Dependency::DICT: {
      Py_ssize_t size = PyDict_GET_SIZE(holder), position = 0;
      if (2 * size != Py_SIZE(value)) return false;
      for (Py_ssize_t i = 0; PyDict_Next(holder, &position, &name, &now); ++i)
        if (name != PyTuple_GET_ITEM(value, i) || now != PyTuple_GET_ITEM(value, size + i))
          return false;
      return true;
    }
    case Dependency::CALL:
      if (!(now = Ref(PyObject_CallNoArgs(holder)).get())) PyErr_Clear();
      return now == Py_True;
  }
  return (now ? now : missing) == value;
}

// A view of a tensor with no storage has its offset for an address. Only a low one needs the call.
bool has_storage(const Argument &tensor) {
  int64_t address = intptr_t(tensor.array.data), itemsize = (tensor.array.dtype >> 8 & 0xff) / 8;
  if (address >> 40 || !address) return true;  // The key tells a null address from the others.
  Ref offset(PyObject_CallMethodNoArgs(tensor.object, STORAGE_OFFSET));
  int64_t elements = offset ? PyLong_AsLongLong(offset.get()) : -1;
  if (elements < 0) PyErr_Clear();
  return elements >= 0 && elements * itemsize != address;
}

bool passes_guards(const Steps &steps, const Frame &frame) {
  for (const Dependency &dependency : steps.dependencies)
    if (!holds(dependency)) return false;
  for (auto [slot, low, high] : steps.ranges)
    if (double x = frame.arguments[slot].number; std::isfinite(x) && (x < low || x > high))
      return false;
  if (!has_one_stream(frame)) return false;
  bool wants_gradient = false;
  for (int64_t slot : steps.tensors) {
    PyObject *tensor = frame.arguments[slot].object;
    wants_gradient = wants_gradient || !is_false(PyObject_GetAttr(tensor, REQUIRES_GRAD));
    if (!is_false(PyObject_Vectorcall(steps.is_neg, &tensor, 1, nullptr))) return false;
    if (!has_storage(frame.arguments[slot])) return false;
  }
  return !wants_gradient || is_false(PyObject_CallNoArgs(steps.is_grad_enabled));
}

int encode(const Driver &driver, const Descriptor &d, char *address, Encoded &encoded) {
  if (encoded.address == address) return 0;
  uint32_t box[5], steps[5];
  for (int axis = 0; axis < 5; ++axis)
    box[axis] = d.box[axis].reach, steps[axis] = d.box[axis].skipped + 1;
  constexpr int promote_128_bytes = 2;
  int status = driver.encode(&encoded.map, d.dtype, d.rank, address, d.shape, d.strides, box,
                             steps, 0, d.swizzle, promote_128_bytes, 0);
  encoded.map.words[1] &= d.word_mask;
  encoded.address = status ? nullptr : address;
  return status;
}

// Gives the driver's status. Parameters are copied to the frame before the GIL is let go.
int launch_all(Steps &steps, Frame &frame, void *stream) {
  union Cell { int64_t integer; char *address; float single; double number; };
  std::pmr::vector<Cell> cells(steps.parameters.size(), &frame.memory);
  std::pmr::vector<void *> pointers(&frame.memory);
  pointers.reserve(cells.size());
  size_t described = 0;
  Cell *row = nullptr, *table_end = nullptr;
  for (size_t index = 0; index < cells.size(); ++index) {
    auto [kind, value, offset] = steps.parameters[index];
    if (row == table_end) pointers.push_back(&cells[index]);
    Cell &cell = row == table_end ? cells[index] : *row++;
    switch (kind) {
      case Parameter::TABLE:
        pointers.back() = row = static_cast<Cell *>(frame.memory.allocate(offset * sizeof(Cell)));
        std::fill_n(row, offset, Cell{});
        table_end = row + value;
        break;
      case Parameter::CONSTANT: cell.integer = value; break;
      case Parameter::POINTER: cell.address = frame.arguments[value].array.data + offset; break;
      case Parameter::INTEGER: cell.integer = frame.arguments[value].integer; break;
      case Parameter::FLOAT32: cell.single = float(frame.arguments[value].number); break;
      case Parameter::FLOAT64: cell.number = frame.arguments[value].number; break;
      case Parameter::DESCRIPTOR: {
        Encoded &encoded = steps.encoded[described];
        char *address = frame.arguments[value].array.data + offset;
        if (int status = encode(steps.driver, steps.descriptors[described++], address, encoded))
          return status;
        pointers.back() = frame.memory.allocate(sizeof(TensorMap), alignof(TensorMap));
        std::memcpy(pointers.back(), &encoded.map, sizeof(TensorMap));
      }
    }
  }
  int status = 0;
  void **parameters = pointers.data();
  Py_BEGIN_ALLOW_THREADS
  for (auto [slot, from, to, bytes] : steps.copies) {
    char *scratch = frame.arguments.back().array.data, *array = frame.arguments[slot].array.data;
    if ((status = steps.driver.copy(scratch + to, array + from, bytes, stream))) break;
  }
  for (const Launch &launch : steps.launches) {
    if (status) break;
    status = steps.driver.launch(launch.function, launch.programs, 1, 1, launch.threads, 1, 1,
                                 launch.shared, stream, parameters, nullptr);
    parameters += launch.parameters;
  }
  Py_END_ALLOW_THREADS
  return status;
}

int launch_with_scratch(Steps &steps, Frame &frame, void *stream) {
  char *&scratch = frame.arguments.emplace_back().array.data;
  if (int status = steps.driver.allocate(&scratch, steps.pool_bytes, steps.pool, stream))
    return status;
  int status = launch_all(steps, frame, stream), freed = steps.driver.free(scratch, stream);
  return status ? status : freed;
}

// The object in a slot, or a tuple or a list of them for one of slots. None stays None.
PyObject *objects_in(const Frame &frame, PyObject *slots) {
  if (PyLong_Check(slots)) return Py_NewRef(frame.arguments[PyLong_AsSize_t(slots)].object);
  if (slots == Py_None) return Py_NewRef(slots);
  PyObject *objects = (PyList_Check(slots) ? PyList_New : PyTuple_New)(Py_SIZE(slots));
  for (Py_ssize_t index = 0; objects && index < Py_SIZE(slots); ++index)
    PySequence_Fast_ITEMS(objects)[index] = objects_in(frame, PySequence_Fast_ITEMS(slots)[index]);
  return objects;
}

bool has_aligned_memory(const Argument &argument) {
  const DLTensor &array = argument.array;
  if (argument.kind != Argument::ARRAY || intptr_t(array.data) % 16) return false;
  return array.data || std::count(array.shape, array.shape + array.rank, 0);
}

PyObject *run(Steps &steps, Frame &frame) {
  std::pmr::vector<Ref> allocated(&frame.memory);
  for (Py_ssize_t index = 0; index < Py_SIZE(steps.allocators); ++index) {
    allocated.emplace_back(PyObject_CallNoArgs(PyTuple_GET_ITEM(steps.allocators, index)));
    if (!allocated.back()) return nullptr;
    Argument &fresh = frame.arguments.emplace_back(allocated.back().get());
    if (!has_aligned_memory(fresh))
      return PyErr_Format(PyExc_RuntimeError, "the allocator gave no aligned memory");
  }
  void *stream = nullptr, *context = nullptr;
  auto first = std::find_if(frame.arguments.begin(), frame.arguments.end(),
                            [](const Argument &a) { return a.kind == Argument::ARRAY; });
  if (first != frame.arguments.end() && !current_stream(*first, &stream)) return nullptr;

  int status = steps.driver.get_context(&context);
  bool switches = context != steps.context;
  if (!status && switches) status = steps.driver.push_context(steps.context);
  if (!status) {
    status = (steps.pool_bytes ? launch_with_scratch : launch_all)(steps, frame, stream);
    if (switches) steps.driver.pop_context(&context);
  }
  if (status) return PyObject_CallFunction(steps.fail, "i", status);

  if (Py_SIZE(steps.written_tensors)) {
    Ref written(objects_in(frame, steps.written_tensors));
    if (!written || !Ref(PyObject_CallOneArg(steps.increment_version, written.get())))
      return nullptr;
  }
  return objects_in(frame, steps.results);
}

// A converter for `PyArg_ParseTuple`, from bytes to the records that they hold.
template <typename Record>
int unpack(PyObject *bytes, std::vector<Record> *records) {
  if (!PyBytes_Check(bytes) || Py_SIZE(bytes) % sizeof(Record)) {
    PyErr_SetString(PyExc_TypeError, "expected packed records");
    return 0;
  }
  auto *first = reinterpret_cast<const Record *>(PyBytes_AS_STRING(bytes));
  records->assign(first, first + Py_SIZE(bytes) / sizeof(Record));
  return 1;
}

PyObject *plan_new(PyTypeObject *type, PyObject *fields, PyObject *) {
  auto steps = std::make_unique<Steps>();
  Steps &s = *steps;
  Driver &d = s.driver;
  PyObject *dependencies, *kept;
  if (!PyArg_ParseTuple(
          fields, "(KKKKKKKK)KO" "O&O&O&O&(KL)" "O!OO&O!" "(O&O!OOO)O",
          &d.get_context, &d.push_context, &d.pop_context, &d.launch, &d.encode, &d.allocate,
          &d.free, &d.copy, &s.context, &s.fail,
          unpack<Copy>, &s.copies, unpack<Launch>, &s.launches, unpack<Parameter>, &s.parameters,
          unpack<Descriptor>, &s.descriptors, &s.pool, &s.pool_bytes,
          &PyTuple_Type, &s.allocators, &s.results, unpack<Range>, &s.ranges, &PyTuple_Type,
          &dependencies,
          unpack<int64_t>, &s.tensors, &PyTuple_Type, &s.written_tensors, &s.is_neg,
          &s.is_grad_enabled, &s.increment_version, &kept))
    return nullptr;
  s.encoded.resize(s.descriptors.size());
  for (Py_ssize_t index = 0; index < Py_SIZE(dependencies); ++index) {
    auto &[kind, holder, key, value] = s.dependencies.emplace_back();
    PyObject *dependency = PyTuple_GET_ITEM(dependencies, index);
    if (!PyArg_ParseTuple(dependency, "iOOO", &kind, &holder, &key, &value)) return nullptr;
  }
  auto *plan = reinterpret_cast<Plan *>(type->tp_alloc(type, 0));
  if (!plan) return nullptr;
  plan->steps = steps.release();
  plan->fields = Py_NewRef(fields);
  return reinterpret_cast<PyObject *>(plan);
}

void plan_delete(Plan *plan) {
  PyObject_GC_UnTrack(plan);
  delete plan->steps;
  Py_XDECREF(plan->fields);
  PyObject_GC_Del(plan);
}

int plan_traverse(Plan *plan, visitproc visit, void *arg) {
  Py_VISIT(plan->fields);
  return 0;
}

PyObject *plan_call(Plan *plan, PyObject *slots, PyObject *) {
  Frame frame(PySequence_Fast_ITEMS(slots), Py_SIZE(slots));
  return run(*plan->steps, frame);
}

}  // namespace
