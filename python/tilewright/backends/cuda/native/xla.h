// The handler that XLA calls for a kernel under JAX. It runs no Python and takes no GIL: it finds
// the plan that `jax/launches.py` made, and launches on XLA's stream and buffers.

#pragma once

#include <map>
#include <mutex>
#include <string>

#include "plans.h"

namespace {

// ---- The parts of XLA's FFI that we use. It is a stable ABI, and JAX may come after this build.

constexpr int XLA_MAJOR = 0, XLA_MINOR = 3;
enum : int { XLA_METADATA = 1, XLA_SCALAR = 3, XLA_S64 = 5, XLA_INTERNAL = 13 };

struct XlaExtension { size_t size; int type; XlaExtension *next; };
struct XlaVersion { size_t size; XlaExtension *extension; int major, minor; };
struct XlaMetadata { size_t size; XlaVersion version; uint32_t traits; };
struct XlaMetadataExtension { XlaExtension base; XlaMetadata *metadata; };
struct XlaBuffer { size_t size; XlaExtension *extension; int dtype; char *data; };
struct XlaScalar { int dtype; void *value; };
struct XlaBuffers {
  size_t size; XlaExtension *extension; int64_t count; int *types; XlaBuffer **buffers;
};
struct XlaAttributes {
  size_t size; XlaExtension *extension; int64_t count; int *types; void *names; XlaScalar **values;
};
struct XlaErrorArguments { size_t size; XlaExtension *extension; const char *message; int code; };
struct XlaStreamArguments { size_t size; XlaExtension *extension; void *context, *stream; };
struct XlaApi {
  size_t size; XlaExtension *extension; XlaVersion version; void *internal;
  void *(*create_error)(XlaErrorArguments *);
  void *error_message, *destroy_error, *register_handler;
  void *(*get_stream)(XlaStreamArguments *);
};
struct XlaCall {
  size_t size; XlaExtension *extension; const XlaApi *api; void *context; int stage;
  XlaBuffers operands, results;
  XlaAttributes attributes;
};

// ---- The plans ----

struct Window { int64_t buffer, offset; };  // Among the operands and then the results; in bytes.
struct XlaPlan { const Steps *steps; std::vector<Window> slots; int64_t buffers; };

// By key and context. None is ever freed, since XLA does not say when it drops an executable.
auto &xla_plans = *new std::map<std::pair<int64_t, void *>, const XlaPlan *>;
std::mutex xla_mutex;
using ContextOfStream = int (*)(void *stream, void **context);
template <bool has_stream>
ContextOfStream context_of_stream;

// Gives the bytes of scratch that the plan needs, in a buffer that follows the others.
PyObject *offer_to_xla(PyObject *, PyObject *arguments) {
  auto offer = std::make_unique<XlaPlan>();
  PyObject *plan;
  int64_t key;
  if (!PyArg_ParseTuple(arguments, "LOO&L", &key, &plan, unpack<Window>, &offer->slots,
                        &offer->buffers))
    return nullptr;
  offer->steps = reinterpret_cast<Plan *>(Py_NewRef(plan))->steps;
  const Steps &steps = *offer->steps;
  if (steps.pool_bytes) offer->slots.push_back({offer->buffers++, 0});
  std::lock_guard lock(xla_mutex);
  xla_plans[{key, steps.context}] = offer.release();
  return PyLong_FromLongLong(steps.pool_bytes);
}

// Gives the driver's status. Several threads may run one plan, so this changes nothing in it.
int launch_at(const Steps &steps, const std::vector<char *> &addresses, void *stream) {
  const Driver &driver = steps.driver;
  for (auto [slot, from, to, bytes] : steps.copies)
    if (int status = driver.copy(addresses.back() + to, addresses[slot] + from, bytes, stream))
      return status;
  std::vector<int64_t> cells(steps.parameters.size());
  std::vector<Encoded> maps(steps.descriptors.size());
  std::vector<void *> pointers;
  size_t described = 0;
  for (auto [kind, value, offset] : steps.parameters) {
    int64_t &cell = cells[pointers.size()];
    cell = kind == Parameter::CONSTANT ? value : intptr_t(addresses[value] + offset);
    pointers.push_back(&cell);
    if (kind != Parameter::DESCRIPTOR) continue;
    pointers.back() = &maps[described].map;
    const Descriptor &descriptor = steps.descriptors[described];
    if (int status = encode(driver, descriptor, addresses[value] + offset, maps[described++]))
      return status;
  }
  void **parameters = pointers.data();
  for (const Launch &launch : steps.launches) {
    if (int status = driver.launch(launch.function, launch.programs, 1, 1, launch.threads, 1, 1,
                                   launch.shared, stream, parameters, nullptr))
      return status;
    parameters += launch.parameters;
  }
  return 0;
}

// Gives what went wrong, or nothing.
std::string run_for_xla(const XlaCall &call, void *stream, ContextOfStream ask) {
  auto failure = [](const char *action, int status) {
    return status ? action + (" failed (CUDA error " + std::to_string(status) + ")") : "";
  };
  const XlaAttributes &attributes = call.attributes;
  if (attributes.count != 1 || attributes.types[0] != XLA_SCALAR ||
      attributes.values[0]->dtype != XLA_S64)
    return "the call needs one attribute, the key of its plan";
  const XlaPlan *plan = nullptr;
  void *context = nullptr;
  if (int status = ask(stream, &context)) return failure("cuStreamGetCtx", status);
  {
    std::lock_guard lock(xla_mutex);
    auto found = xla_plans.find({*static_cast<int64_t *>(attributes.values[0]->value), context});
    if (found != xla_plans.end()) plan = found->second;
  }
  if (!plan) return "this process has not lowered the kernel for this GPU; trace it again";
  if (call.operands.count + call.results.count < plan->buffers)
    return "the call has fewer buffers than its plan";
  std::vector<char *> addresses;
  for (auto [buffer, offset] : plan->slots) {
    int64_t result = buffer - call.operands.count;
    char *data = (result < 0 ? call.operands.buffers[buffer] : call.results.buffers[result])->data;
    if (intptr_t(data) % 16) return "a buffer is not aligned to 16 bytes";
    addresses.push_back(data + offset);
  }
  const Driver &driver = plan->steps->driver;
  if (int status = driver.push_context(context)) return failure("cuCtxPushCurrent", status);
  int status = launch_at(*plan->steps, addresses, stream);
  driver.pop_context(&context);
  return failure("launching", status);
}

// XLA's CPU platform has no streams. Tests run there, with a driver of their own.
template <bool has_stream>
void *xla_handler(XlaCall *call) noexcept {
  if (call->extension && call->extension->type == XLA_METADATA) {
    XlaMetadata &metadata = *reinterpret_cast<XlaMetadataExtension *>(call->extension)->metadata;
    metadata.version = {sizeof(XlaVersion), nullptr, XLA_MAJOR, XLA_MINOR};
    metadata.traits = 0;
    return nullptr;
  }
  XlaStreamArguments stream{sizeof stream, nullptr, call->context, nullptr};
  if (void *error = has_stream ? call->api->get_stream(&stream) : nullptr) return error;
  std::string message = run_for_xla(*call, stream.stream, context_of_stream<has_stream>);
  if (message.empty()) return nullptr;
  message.insert(0, "tilewright: ");
  XlaErrorArguments error{sizeof error, nullptr, message.c_str(), XLA_INTERNAL};
  return call->api->create_error(&error);
}

PyObject *handler_for_xla(PyObject *, PyObject *arguments) {
  int has_stream;
  ContextOfStream ask;
  if (!PyArg_ParseTuple(arguments, "pK", &has_stream, &ask)) return nullptr;
  (has_stream ? context_of_stream<true> : context_of_stream<false>) = ask;
  auto *handler = has_stream ? xla_handler<true> : xla_handler<false>;
  return PyCapsule_New(reinterpret_cast<void *>(handler), nullptr, nullptr);
}

}  // namespace
