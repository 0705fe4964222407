// The parts of DLPack and of the CUDA driver that we use. Both are stable ABIs, so the launcher
// builds without their headers.

#pragma once

#include <cstddef>
#include <cstdint>

namespace {

struct DLTensor {
  char *data;
  int32_t device_type, device, rank;
  uint32_t dtype;  // The code, the bits and the lanes.
  const int64_t *shape, *strides;
  uint64_t byte_offset;
};
struct DLVersioned {
  uint32_t major, minor;
  void *manager, *deleter;
  uint64_t flags;
  DLTensor tensor;
};
struct DLExchange {
  uint32_t major, minor;
  void *previous, *allocate, *to_managed, *from_managed;
  int (*view)(void *object, DLTensor *out);
  int (*current_stream)(int32_t device_type, int32_t device, void **out);
};
constexpr int32_t DL_CPU = 1, DL_CUDA = 2;

struct alignas(128) TensorMap { uint64_t words[16]; };
struct Driver {
  int (*get_context)(void **), (*push_context)(void *), (*pop_context)(void **);
  int (*launch)(void *function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                unsigned shared, void *stream, void **parameters, void **extra);
  int (*encode)(TensorMap *, int dtype, uint32_t rank, void *address, const uint64_t *shape,
                const uint64_t *strides, const uint32_t *box, const uint32_t *steps, int interleave,
                int swizzle, int promotion, int fill);
  int (*allocate)(char **address, size_t bytes, void *pool, void *stream);
  int (*free)(char *address, void *stream);
  int (*copy)(char *to, const char *from, size_t bytes, void *stream);
};

}  // namespace
