// Reading the arguments of a call, without running any Python code.

#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <cstddef>
#include <memory>
#include <memory_resource>
#include <vector>

#include "abi.h"

namespace {

struct Release { void operator()(PyObject *object) const { Py_DECREF(object); } };
using Ref = std::unique_ptr<PyObject, Release>;
struct Name {
  const char *text;
  PyObject *object = nullptr;
  operator PyObject *() { return object ? object : object = PyUnicode_InternFromString(text); }
};
Name EXCHANGE{"__dlpack_c_exchange_api__"}, RECORD{"record"}, REQUIRES_GRAD{"requires_grad"},
    MASKS{"_masks"}, PLANS{"_plans"}, MISS{"_miss"}, STORAGE_OFFSET{"storage_offset"};

PyTypeObject *array_type, *numpy_integer, *numpy_floating;
PyObject *missing;

void *const UNKNOWN_STREAM = reinterpret_cast<void *>(-1);

// Whether a call gave False. Any other outcome is for Python to look at again.
bool is_false(PyObject *result) {
  if (!result) PyErr_Clear();
  return Ref(result).get() == Py_False;
}

struct Argument {
  enum { OTHER, ARRAY, INTEGER, FLOAT } kind = OTHER;
  PyObject *object = nullptr;
  int64_t type = 0, integer = 0;
  double number = 0;
  DLTensor array{};
  const DLExchange *exchange = nullptr;
  void *stream = nullptr;
  bool read_only = false;
  int64_t low = 0, high = 0;  // The addresses that the array spans, once the key is made.

  Argument() = default;
  explicit Argument(PyObject *value);
};

// The arguments of one call, on the stack unless there are very many.
struct Frame {
  std::byte buffer[8192];
  std::pmr::monotonic_buffer_resource memory{buffer, sizeof buffer};
  std::pmr::vector<Argument> arguments{&memory};
  std::pmr::vector<int64_t> key{&memory};

  Frame(PyObject *const *objects, size_t count);
};

const DLExchange *exchange_of(PyTypeObject *type) {
  PyObject *capsule = _PyType_Lookup(type, EXCHANGE);
  if (!capsule) return nullptr;
  auto *api = static_cast<DLExchange *>(PyCapsule_GetPointer(capsule, "dlpack_exchange_api"));
  if (!api) PyErr_Clear();
  return api && api->major == 1 && api->view ? api : nullptr;
}

bool read_record(Argument &argument) {
  Ref record(PyObject_GetAttr(argument.object, RECORD));  // The array keeps it alive.
  if (!record) return false;
  auto *words = reinterpret_cast<const int64_t *>(PyBytes_AS_STRING(record.get()));
  argument.array = {reinterpret_cast<char *>(words[0]), DL_CUDA, int32_t(words[1]),
                    int32_t(words[5]), uint32_t(words[2]), words + 7, words + 7 + words[5], 0};
  argument.read_only = words[3];
  argument.type = ~words[6];  // The owner's type, told apart from an owner that is passed as it is.
  argument.stream = reinterpret_cast<void *>(words[4]);
  return true;
}

Argument::Argument(PyObject *value) : object(value), type(intptr_t(Py_TYPE(value))) {
  PyTypeObject *own = Py_TYPE(object);
  if ((exchange = exchange_of(own))) {
    if (exchange->view(object, &array) == 0 && (array.strides || !array.rank)) {
      kind = ARRAY;
      array.data += array.byte_offset;
    }
  } else if (own == array_type) {
    if (read_record(*this)) kind = ARRAY;
  } else if (own == &PyFloat_Type || PyType_IsSubtype(own, numpy_floating)) {
    kind = FLOAT;
    number = PyFloat_AsDouble(object);
  } else if (own == &PyLong_Type || PyType_IsSubtype(own, numpy_integer)) {
    number = double(integer = PyLong_AsLongLong(object));
    if (!PyErr_Occurred()) kind = INTEGER;
  }
  if (kind == OTHER) PyErr_Clear();
}

// Where the array's library queues work now. False means that an exception is set.
bool current_stream(const Argument &argument, void **stream) {
  const DLTensor &array = argument.array;
  *stream = argument.stream;
  if (!argument.exchange || array.device_type == DL_CPU) return true;
  return argument.exchange->current_stream(array.device_type, array.device, stream) == 0;
}

// Whether all the arrays' libraries queue their work on one stream. If not, Python joins them.
bool has_one_stream(const Frame &frame) {
  const Argument *last = nullptr;
  for (const Argument &argument : frame.arguments) {
    if (argument.kind != Argument::ARRAY) continue;
    if (argument.stream == UNKNOWN_STREAM) return false;
    if (last && (!argument.exchange || argument.exchange != last->exchange)) {
      void *own, *other;
      if (!current_stream(argument, &own) || !current_stream(*last, &other)) PyErr_Clear();
      else if (own == other) continue;
      return false;
    }
    last = &argument;
  }
  return true;
}

Frame::Frame(PyObject *const *objects, size_t count) {
  arguments.reserve(count + 2);
  key.reserve(128);
  for (size_t slot = 0; slot < count; ++slot) arguments.emplace_back(objects[slot]);
}

}  // namespace
