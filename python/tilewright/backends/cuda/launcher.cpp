// The path from a call to the driver. It turns the arguments into a key, finds the plan that Python
// made for an earlier call with that key, checks the plan's guards and launches. Everything else,
// including every error message, is a miss that Python handles. `_launcher.pyi` has the interface.

#include "native/keys.h"
#include "native/plans.h"
#include "native/programs.h"
#include "native/xla.h"

namespace {

// ---- The base class of `Kernel` ----

struct Launcher {
  PyObject_HEAD
  vectorcallfunc call;
};

PyObject *launcher_call(PyObject *self, PyObject *const *objects, size_t flags,
                        PyObject *keywords) {
  Py_ssize_t count = PyVectorcall_NARGS(flags) + (keywords ? Py_SIZE(keywords) : 0);
  Frame frame(objects, count);
  if (Ref plan = find_plan(self, frame, keywords))
    return run(*reinterpret_cast<Plan *>(plan.get())->steps, frame);
  if (PyErr_Occurred()) return nullptr;
  Ref miss(PyObject_GetAttr(self, MISS));
  return miss ? PyObject_Vectorcall(miss.get(), objects, flags, keywords) : nullptr;
}

PyObject *launcher_new(PyTypeObject *type, PyObject *, PyObject *) {
  PyObject *self = type->tp_alloc(type, 0);
  if (self) reinterpret_cast<Launcher *>(self)->call = launcher_call;
  return self;
}

// ---- The module ----

PyTypeObject plan_type, launcher_type;

PyObject *set_up(PyObject *, PyObject *types) {
  if (!PyArg_ParseTuple(types, "OOOO", &array_type, &numpy_integer, &numpy_floating, &missing))
    return nullptr;
  Py_INCREF(types);
  Py_RETURN_NONE;
}

// Calls to the instances of a subclass skip its `__call__`, and come straight here.
PyObject *call_natively(PyObject *, PyObject *subclass) {
  auto *type = reinterpret_cast<PyTypeObject *>(subclass);
  if (!PyType_Check(subclass) || !PyType_IsSubtype(type, &launcher_type))
    return PyErr_Format(PyExc_TypeError, "expected a subclass of Launcher");
  type->tp_call = PyVectorcall_Call;
  type->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL;
  return Py_NewRef(subclass);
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
    if (managed->major != 1) Py_RETURN_NONE;
    array = managed->tensor;
    argument.read_only = managed->flags & 1;
  } else if (PyCapsule_IsValid(object, "dltensor")) {
    array = *static_cast<DLTensor *>(PyCapsule_GetPointer(object, "dltensor"));
  } else if (!(argument.exchange = exchange_of(Py_TYPE(object)))) {
    Py_RETURN_NONE;
  } else if (argument.exchange->view(object, &array) ||
             !current_stream(argument, &argument.stream)) {
    return nullptr;
  }
  Py_ssize_t bytes = array.rank * sizeof(int64_t);
  return Py_BuildValue("KiiIiKy#y#", array.data + array.byte_offset, array.device_type,
                       array.device, array.dtype, argument.read_only, argument.stream, array.shape,
                       bytes, array.strides, bytes);
}

PyMethodDef functions[] = {
    {"set_up", set_up, METH_VARARGS, nullptr},
    {"run_steps", run_steps, METH_VARARGS, nullptr},
    {"layouts", layouts, METH_O, nullptr},
    {"call_natively", call_natively, METH_O, nullptr},
    {"key", PyCFunction(reinterpret_cast<void (*)()>(key)), METH_FASTCALL | METH_KEYWORDS, nullptr},
    {"describe", describe, METH_O, nullptr},
    {"offer_to_xla", offer_to_xla, METH_VARARGS, nullptr},
    {"handler_for_xla", handler_for_xla, METH_VARARGS, nullptr},
    {},
};
PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "_launcher", nullptr, -1, functions, {}, {}, {}, {},
};

bool add_type(PyObject *module, PyTypeObject &type, const char *name, size_t size, long flags) {
  Py_SET_REFCNT(&type, 1);
  type.tp_name = name;
  type.tp_basicsize = size;
  type.tp_flags = Py_TPFLAGS_DEFAULT | flags;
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
  bool ready =
      module &&
      add_type(module.get(), plan_type, "_launcher.Plan", sizeof(Plan), Py_TPFLAGS_HAVE_GC) &&
      add_type(module.get(), launcher_type, "_launcher.Launcher", sizeof(Launcher),
               Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_VECTORCALL);
  return ready ? module.release() : nullptr;
}
