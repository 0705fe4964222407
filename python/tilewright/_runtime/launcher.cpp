// The path from a call to the driver. It turns the arguments into a key, finds the plan that Python
// made for an earlier call with that key, checks the plan's guards and launches. Everything else,
// including every error message, is a miss that Python handles. `_launcher.pyi` has the interface.
//
// The few DLPack and CUDA declarations below are stable ABIs, so no headers are needed to build.

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <memory_resource>
#include <vector>

namespace {

// ---- Foreign ABIs ----

struct DLTensor {
  char *data;
  int32_t device_type, device, rank;
  uint32_t dtype;  // The code, the bits and the lanes.
  const int64_t *shape, *strides;
  uint64_t byte_offset;
};
struct DLVersioned { uint32_t major, minor; void *manager, *deleter; uint64_t flags; DLTensor tensor; };
struct DLExchange {
  uint32_t major, minor;
  void *previous, *allocate, *to_managed, *from_managed;
  int (*view)(void *object, DLTensor *out);
  int (*current_stream)(int32_t device_type, int32_t device, void **out);
};
constexpr int32_t DL_CUDA = 2;

struct alignas(128) TensorMap { uint64_t words[16]; };
struct Driver {
  int (*get_context)(void **), (*push_context)(void *), (*pop_context)(void **);
  int (*launch)(void *function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                unsigned shared, void *stream, void **parameters, void **extra);
  int (*encode)(TensorMap *, int dtype, uint32_t rank, void *address, const uint64_t *shape,
                const uint64_t *strides, const uint32_t *box, const uint32_t *steps, int interleave,
                int swizzle, int promotion, int fill);
};

// ---- Python ----

struct Release { void operator()(PyObject *object) const { Py_DECREF(object); } };
using Ref = std::unique_ptr<PyObject, Release>;
struct Name {
  const char *text;
  PyObject *object = nullptr;
  operator PyObject *() { return object ? object : object = PyUnicode_InternFromString(text); }
};
Name EXCHANGE{"__dlpack_c_exchange_api__"}, RECORD{"record"}, REQUIRES_GRAD{"requires_grad"},
    IS_NEG{"is_neg"}, MASKS{"_masks"}, PLANS{"_plans"}, MISS{"_miss"};

PyTypeObject *array_type, *numpy_integer, *numpy_floating;
PyObject *missing;

// Whether a call gave False. Any other outcome is for Python to look at again.
bool is_false(PyObject *result) {
  if (!result) PyErr_Clear();
  return Ref(result).get() == Py_False;
}

// ---- Arguments ----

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
  if (!PyCapsule_IsValid(capsule, "dlpack_exchange_api")) return nullptr;
  auto *api = static_cast<DLExchange *>(PyCapsule_GetPointer(capsule, "dlpack_exchange_api"));
  return api->major == 1 && api->view ? api : nullptr;
}

bool read_record(Argument &argument) {
  Ref record(PyObject_GetAttr(argument.object, RECORD));  // The array keeps it alive.
  if (!record) return false;
  auto *words = reinterpret_cast<const int64_t *>(PyBytes_AS_STRING(record.get()));
  argument.array = {reinterpret_cast<char *>(words[0]), DL_CUDA, int32_t(words[1]),
                    int32_t(words[5]), uint32_t(words[2]), words + 7, words + 7 + words[5], 0};
  argument.read_only = words[3], argument.type = ~words[6];
  argument.stream = reinterpret_cast<void *>(words[4]);
  return true;
}

Argument read_argument(PyObject *object) {
  Argument argument;
  PyTypeObject *type = Py_TYPE(object);
  argument.object = object, argument.type = intptr_t(type);
  if ((argument.exchange = exchange_of(type))) {
    DLTensor &array = argument.array;
    if (argument.exchange->view(object, &array) == 0 && (array.strides || !array.rank))
      argument.kind = Argument::ARRAY, array.data += array.byte_offset;
  } else if (type == array_type) {
    if (read_record(argument)) argument.kind = Argument::ARRAY;
  } else if (type == &PyFloat_Type || PyType_IsSubtype(type, numpy_floating)) {
    argument.kind = Argument::FLOAT, argument.number = PyFloat_AsDouble(object);
  } else if (type == &PyLong_Type || PyType_IsSubtype(type, numpy_integer)) {
    argument.number = double(argument.integer = PyLong_AsLongLong(object));
    if (!PyErr_Occurred()) argument.kind = Argument::INTEGER;
  }
  if (argument.kind == Argument::OTHER) PyErr_Clear();
  return argument;
}

Frame::Frame(PyObject *const *objects, size_t count) {
  arguments.reserve(count + 2), key.reserve(128);
  for (size_t slot = 0; slot < count; ++slot) arguments.push_back(read_argument(objects[slot]));
}

// ---- Keys ----

using Key = std::pmr::vector<int64_t>;

void append_value(Key &key, const Argument &value, int depth = 0) {
  PyObject *object = value.object;
  Py_ssize_t size;
  const char *text;
  key.push_back(value.type);
  if (value.kind == Argument::INTEGER || value.kind == Argument::FLOAT) {
    key.insert(key.end(), {-1, value.integer, 0});
    std::memcpy(&key.back(), &value.number, sizeof(double));
  } else if (PyUnicode_CheckExact(object) && (text = PyUnicode_AsUTF8AndSize(object, &size))) {
    key.push_back(size);
    key.resize(key.size() + (size + 7) / 8);
    std::memcpy(key.data() + key.size() - (size + 7) / 8, text, size);
  } else if ((PyTuple_CheckExact(object) || PyList_CheckExact(object)) && depth < 8) {
    key.push_back(PySequence_Fast_GET_SIZE(object));
    for (Py_ssize_t index = 0; index < PySequence_Fast_GET_SIZE(object); ++index)
      append_value(key, read_argument(PySequence_Fast_GET_ITEM(object, index)), depth + 1);
  } else {
    PyErr_Clear();
    key.insert(key.end(), {-2, intptr_t(object)});
  }
}

void append_array(Key &key, Argument &argument) {
  const DLTensor &array = argument.array;
  int64_t address = intptr_t(array.data), itemsize = (array.dtype >> 8 & 0xff) / 8;
  int64_t flags = (address & 15) | !address << 4 | argument.read_only << 5;
  key.insert(key.end(), {argument.type, array.rank,
                         int64_t(array.device_type) << 32 | uint32_t(array.device),
                         flags << 32 | array.dtype});
  argument.low = address, argument.high = address + itemsize;
  for (int axis = 0; axis < array.rank; ++axis) {
    key.insert(key.end(), {array.shape[axis], array.strides[axis]});
    int64_t reach = (array.shape[axis] - 1) * array.strides[axis] * itemsize;
    (reach < 0 ? argument.low : argument.high) += reach;
  }
}

// All that a plan may depend on. The scalars whose bit is set in `mask` give only their type.
// Arrays whose spans meet give their distance, which settles whether they share an element.
PyObject *make_key(Frame &frame, uint64_t mask, PyObject *keywords) {
  Key &key = frame.key;
  key.assign({int64_t(mask), int64_t(frame.arguments.size())});
  for (size_t slot = 0; slot < frame.arguments.size(); ++slot) {
    Argument &argument = frame.arguments[slot];
    if (argument.kind == Argument::ARRAY) {
      append_array(key, argument);
      for (size_t earlier = 0; earlier < slot; ++earlier) {
        const Argument &other = frame.arguments[earlier];
        if (other.low < argument.high && argument.low < other.high)
          key.insert(key.end(), {int64_t(earlier), argument.array.data - other.array.data});
      }
    } else if (argument.kind != Argument::OTHER && slot < 64 && mask >> slot & 1) {
      key.insert(key.end(), {argument.type, -3});
    } else {
      append_value(key, argument);
    }
  }
  if (keywords && PyTuple_GET_SIZE(keywords)) append_value(key, read_argument(keywords));
  return PyBytes_FromStringAndSize(reinterpret_cast<char *>(key.data()), key.size() * 8);
}

// ---- Plans. `plans.py` packs these records. ----

struct Parameter {
  enum : int64_t { CONSTANT, POINTER, INTEGER, FLOAT32, FLOAT64, DESCRIPTOR } kind;
  int64_t value;  // The constant's bits, or else a slot.
};
struct Launch { void *function; int64_t programs, threads, shared, parameters; };
struct Range { int64_t slot; double low, high; };
struct Descriptor {
  uint64_t shape[5], strides[5], word_mask;
  uint32_t box[5], rank, dtype, swizzle;
};
struct Encoded { char *address = nullptr; TensorMap map; };
struct Dependency {
  enum : int { DICT_ITEM, CELL, ATTRIBUTE, LIST, DICT, CALL } kind;
  PyObject *holder, *key, *value;
};

struct Steps {
  Driver driver;
  void *context;
  std::vector<Launch> launches;
  std::vector<Parameter> parameters;
  std::vector<Descriptor> descriptors;
  std::vector<Encoded> encoded;
  std::vector<Range> ranges;
  std::vector<int64_t> tensors;
  std::vector<Dependency> dependencies;
  PyObject *allocators, *results, *written_tensors, *is_grad_enabled, *increment_version, *fail;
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
    case Dependency::DICT_ITEM: now = PyDict_GetItem(holder, key); break;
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

bool passes_guards(const Steps &steps, const Frame &frame) {
  for (const Dependency &dependency : steps.dependencies)
    if (!holds(dependency)) return false;
  for (auto [slot, low, high] : steps.ranges)
    if (double x = frame.arguments[slot].number; std::isfinite(x) && (x < low || x > high))
      return false;
  bool wants_gradient = false;
  for (int64_t slot : steps.tensors) {
    const Argument &tensor = frame.arguments[slot];
    wants_gradient = wants_gradient || !is_false(PyObject_GetAttr(tensor.object, REQUIRES_GRAD));
    // A lazily negated view is the imaginary part of a conjugate, so it has no unit stride.
    const int64_t *strides = tensor.array.strides, *end = strides + tensor.array.rank;
    if (std::find(strides, end, 1) == end &&
        !is_false(PyObject_CallMethodNoArgs(tensor.object, IS_NEG)))
      return false;
  }
  return !wants_gradient || is_false(PyObject_CallNoArgs(steps.is_grad_enabled));
}

int encode(const Driver &driver, const Descriptor &d, char *address, Encoded &encoded) {
  if (encoded.address == address) return 0;
  constexpr uint32_t every_element[5] = {1, 1, 1, 1, 1};
  constexpr int promote_128_bytes = 2;
  int status = driver.encode(&encoded.map, d.dtype, d.rank, address, d.shape, d.strides, d.box,
                             every_element, 0, d.swizzle, promote_128_bytes, 0);
  encoded.map.words[1] &= d.word_mask;
  encoded.address = status ? nullptr : address;
  return status;
}

// Gives the driver's status. Parameters are copied to the frame before the GIL is let go.
int launch_all(Steps &steps, Frame &frame, void *stream) {
  union Cell { int64_t integer; char *address; float single; double number; };
  std::pmr::vector<Cell> cells(steps.parameters.size(), &frame.memory);
  std::pmr::vector<void *> pointers(cells.size(), &frame.memory);
  size_t described = 0;
  for (size_t index = 0; index < cells.size(); ++index) {
    auto [kind, value] = steps.parameters[index];
    Cell &cell = cells[index];
    pointers[index] = &cell;
    switch (kind) {
      case Parameter::CONSTANT: cell.integer = value; break;
      case Parameter::POINTER: cell.address = frame.arguments[value].array.data; break;
      case Parameter::INTEGER: cell.integer = frame.arguments[value].integer; break;
      case Parameter::FLOAT32: cell.single = float(frame.arguments[value].number); break;
      case Parameter::FLOAT64: cell.number = frame.arguments[value].number; break;
      case Parameter::DESCRIPTOR: {
        Encoded &encoded = steps.encoded[described];
        char *address = frame.arguments[value].array.data;
        if (int status = encode(steps.driver, steps.descriptors[described++], address, encoded))
          return status;
        pointers[index] = frame.memory.allocate(sizeof(TensorMap), alignof(TensorMap));
        std::memcpy(pointers[index], &encoded.map, sizeof(TensorMap));
      }
    }
  }
  int status = 0;
  void **parameters = pointers.data();
  Py_BEGIN_ALLOW_THREADS
  for (const Launch &launch : steps.launches) {
    status = steps.driver.launch(launch.function, launch.programs, 1, 1, launch.threads, 1, 1,
                                 launch.shared, stream, parameters, nullptr);
    if (status) break;
    parameters += launch.parameters;
  }
  Py_END_ALLOW_THREADS
  return status;
}

bool current_stream(const Argument &array, void **stream) {
  *stream = array.stream;
  return !array.exchange || !array.exchange->current_stream(DL_CUDA, array.array.device, stream);
}

// The object in a slot, or a tuple of them for a tuple of slots. None stays None.
PyObject *objects_in(const Frame &frame, PyObject *slots) {
  if (PyLong_Check(slots)) return Py_NewRef(frame.arguments[PyLong_AsSize_t(slots)].object);
  if (!PyTuple_Check(slots)) return Py_NewRef(slots);
  PyObject *tuple = PyTuple_New(Py_SIZE(slots));
  for (Py_ssize_t index = 0; tuple && index < Py_SIZE(slots); ++index)
    PyTuple_SET_ITEM(tuple, index, objects_in(frame, PyTuple_GET_ITEM(slots, index)));
  return tuple;
}

PyObject *run(Steps &steps, Frame &frame) {
  std::pmr::vector<Ref> allocated(&frame.memory);
  for (Py_ssize_t index = 0; index < Py_SIZE(steps.allocators); ++index) {
    allocated.emplace_back(PyObject_CallNoArgs(PyTuple_GET_ITEM(steps.allocators, index)));
    if (!allocated.back()) return nullptr;
    Argument &fresh = frame.arguments.emplace_back(read_argument(allocated.back().get()));
    if (fresh.kind != Argument::ARRAY || intptr_t(fresh.array.data) % 16)
      return PyErr_Format(PyExc_RuntimeError, "the allocator gave no aligned array");
  }
  void *stream = nullptr, *context = nullptr;
  auto first = std::find_if(frame.arguments.begin(), frame.arguments.end(),
                            [](const Argument &a) { return a.kind == Argument::ARRAY; });
  if (first != frame.arguments.end() && !current_stream(*first, &stream)) return nullptr;

  int status = steps.driver.get_context(&context);
  bool switches = context != steps.context;
  if (!status && switches) status = steps.driver.push_context(steps.context);
  if (!status) {
    status = launch_all(steps, frame, stream);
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
  if (!PyBytes_Check(bytes) || Py_SIZE(bytes) % sizeof(Record))
    return PyErr_SetString(PyExc_TypeError, "expected packed records"), 0;
  auto *first = reinterpret_cast<const Record *>(PyBytes_AS_STRING(bytes));
  records->assign(first, first + Py_SIZE(bytes) / sizeof(Record));
  return 1;
}

PyObject *plan_new(PyTypeObject *type, PyObject *fields, PyObject *) {
  auto steps = std::make_unique<Steps>();
  Steps &s = *steps;
  Driver &d = s.driver;
  PyObject *dependencies, *kept;
  if (!PyArg_ParseTuple(fields, "(KKKKK)KOO&O&O&O!OO&O!(O&O!OO)O", &d.get_context, &d.push_context,
                        &d.pop_context, &d.launch, &d.encode, &s.context, &s.fail, unpack<Launch>,
                        &s.launches, unpack<Parameter>, &s.parameters, unpack<Descriptor>,
                        &s.descriptors, &PyTuple_Type, &s.allocators, &s.results, unpack<Range>,
                        &s.ranges, &PyTuple_Type, &dependencies, unpack<int64_t>, &s.tensors,
                        &PyTuple_Type, &s.written_tensors, &s.is_grad_enabled,
                        &s.increment_version, &kept))
    return nullptr;
  s.encoded.resize(s.descriptors.size());
  for (Py_ssize_t index = 0; index < Py_SIZE(dependencies); ++index) {
    auto &[kind, holder, key, value] = s.dependencies.emplace_back();
    PyObject *dependency = PyTuple_GET_ITEM(dependencies, index);
    if (!PyArg_ParseTuple(dependency, "iOOO", &kind, &holder, &key, &value)) return nullptr;
  }
  auto *plan = reinterpret_cast<Plan *>(type->tp_alloc(type, 0));
  if (plan) plan->steps = steps.release(), plan->fields = Py_NewRef(fields);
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

// ---- The base class of `Kernel` ----

struct Launcher {
  PyObject_HEAD
  vectorcallfunc call;
};

PyObject *launcher_call(PyObject *self, PyObject *const *objects, size_t flags, PyObject *keywords) {
  Py_ssize_t count = PyVectorcall_NARGS(flags) + (keywords ? Py_SIZE(keywords) : 0);
  Ref masks(PyObject_GetAttr(self, MASKS)), plans(masks ? PyObject_GetAttr(self, PLANS) : nullptr);
  if (!plans) return nullptr;
  Frame frame(objects, count);
  for (Py_ssize_t index = 0; index < Py_SIZE(masks.get()); ++index) {
    uint64_t mask = PyLong_AsUnsignedLongLong(PyTuple_GET_ITEM(masks.get(), index));
    Ref key(make_key(frame, mask, keywords));
    if (!key) return nullptr;
    Ref plan(Py_XNewRef(PyDict_GetItem(plans.get(), key.get())));
    Steps *steps = plan ? reinterpret_cast<Plan *>(plan.get())->steps : nullptr;
    if (steps && passes_guards(*steps, frame)) return run(*steps, frame);
  }
  Ref miss(PyObject_GetAttr(self, MISS));
  return miss ? PyObject_Vectorcall(miss.get(), objects, flags, keywords) : nullptr;
}

PyObject *launcher_new(PyTypeObject *type, PyObject *, PyObject *) {
  PyObject *self = type->tp_alloc(type, 0);
  if (self) reinterpret_cast<Launcher *>(self)->call = launcher_call;
  return self;
}

// ---- The module ----

PyObject *set_up(PyObject *, PyObject *types) {
  if (!PyArg_ParseTuple(types, "OOOO", &array_type, &numpy_integer, &numpy_floating, &missing))
    return nullptr;
  Py_INCREF(types);
  Py_RETURN_NONE;
}

PyObject *key(PyObject *, PyObject *const *objects, Py_ssize_t count, PyObject *keywords) {
  Frame frame(objects + 1, count - 1 + (keywords ? Py_SIZE(keywords) : 0));
  return make_key(frame, PyLong_AsUnsignedLongLong(objects[0]), keywords);
}

PyObject *describe(PyObject *, PyObject *object) {
  Argument argument;
  DLTensor &array = argument.array;
  if (PyCapsule_IsValid(object, "dltensor_versioned")) {
    auto *managed = static_cast<DLVersioned *>(PyCapsule_GetPointer(object, "dltensor_versioned"));
    array = managed->tensor, argument.read_only = managed->flags & 1;
  } else if (PyCapsule_IsValid(object, "dltensor")) {
    array = *static_cast<DLTensor *>(PyCapsule_GetPointer(object, "dltensor"));
  } else if (!(argument.exchange = exchange_of(Py_TYPE(object)))) {
    Py_RETURN_NONE;
  } else if (argument.exchange->view(object, &array) ||
             (array.device_type == DL_CUDA && !current_stream(argument, &argument.stream))) {
    return nullptr;
  }
  Py_ssize_t bytes = array.rank * sizeof(int64_t);
  return Py_BuildValue("KiiIiKy#y#", array.data + array.byte_offset, array.device_type, array.device,
                       array.dtype, argument.read_only, argument.stream, array.shape, bytes,
                       array.strides, bytes);
}

PyMethodDef functions[] = {
    {"set_up", set_up, METH_VARARGS, nullptr},
    {"key", PyCFunction(reinterpret_cast<void (*)()>(key)), METH_FASTCALL | METH_KEYWORDS, nullptr},
    {"describe", describe, METH_O, nullptr},
    {},
};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_launcher", nullptr, -1, functions, {}, {}, {}, {}};
PyTypeObject plan_type, launcher_type;

bool add_type(PyObject *module, PyTypeObject &type, const char *name, size_t size, long flags) {
  Py_SET_REFCNT(&type, 1);
  type.tp_name = name, type.tp_basicsize = size, type.tp_flags = Py_TPFLAGS_DEFAULT | flags;
  return PyModule_AddType(module, &type) == 0;
}

}  // namespace

PyMODINIT_FUNC PyInit__launcher() {
  plan_type.tp_new = plan_new;
  plan_type.tp_dealloc = destructor(plan_delete);
  plan_type.tp_traverse = traverseproc(plan_traverse);
  plan_type.tp_call = ternaryfunc(plan_call);
  launcher_type.tp_new = launcher_new;
  launcher_type.tp_call = PyVectorcall_Call;
  launcher_type.tp_vectorcall_offset = offsetof(Launcher, call);
  Ref module(PyModule_Create(&definition));
  bool ready = module &&
               add_type(module.get(), plan_type, "_launcher.Plan", sizeof(Plan), Py_TPFLAGS_HAVE_GC) &&
               add_type(module.get(), launcher_type, "_launcher.Launcher", sizeof(Launcher),
                        Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_VECTORCALL);
  return ready ? module.release() : nullptr;
}
