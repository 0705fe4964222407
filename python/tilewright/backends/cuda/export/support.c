#include <math.h>
#include <stdatomic.h>
#include <stddef.h>

/* The CUDA driver, 12.0 or later. Its ABI is stable, so this file builds without cuda.h. */

typedef struct { _Alignas(128) uint64_t words[16]; } tensor_map;

int cuCtxGetCurrent(void **context);
int cuCtxGetDevice(int *device);
int cuCtxPopCurrent_v2(void **context);
int cuCtxPushCurrent_v2(void *context);
int cuDeviceGet(int *device, int ordinal);
int cuDeviceGetAttribute(int *value, int attribute, int device);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuDriverGetVersion(int *version);
int cuGetErrorString(int code, const char **message);
int cuInit(unsigned flags);
int cuKernelSetAttribute(int attribute, int value, void *kernel, int device);
int cuLaunchKernel(void *kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                   void *stream, void **parameters, void **extra);
int cuLibraryGetKernel(void **kernel, void *library, const char *name);
int cuLibraryLoadData(void **library, const void *code, void *jit_options, void **jit_values,
                      unsigned jit_count, void *options, void **values, unsigned count);
int cuLibraryUnload(void *library);
int cuMemAllocFromPoolAsync(void **address, size_t bytes, void *pool, void *stream);
int cuMemFreeAsync(void *address, void *stream);
int cuMemPoolCreate(void **pool, const void *properties);
int cuMemPoolDestroy(void *pool);
int cuMemPoolSetAttribute(void *pool, int attribute, void *value);
int cuPointerGetAttribute(void *value, int attribute, void *address);
int cuTensorMapEncodeTiled(tensor_map *map, int dtype, uint32_t rank, void *address,
                           const uint64_t *shape, const uint64_t *strides, const uint32_t *box,
                           const uint32_t *steps, int interleave, int swizzle, int promotion,
                           int fill);
int cuThreadExchangeStreamCaptureMode(int *mode);

enum { DYNAMIC_SHARED_BYTES = 8, MULTIPROCESSOR_COUNT = 16 };
enum { PROMOTE_128_BYTES = 2, RELEASE_THRESHOLD = 4, INVALID_DEVICE = 101 };
enum { POINTER_CONTEXT = 1, POINTER_DEVICE = 9, RELAXED_CAPTURE = 2 };
enum { MAX_RANK = 16, MAX_DEVICES = 64, ROW_ALIGNMENT = 128 };

/* A kernel needs only some of what follows. */
#define HELPER static inline __attribute__((unused))

/* Results */

#define SUCCESS ((tilewright_status){0, "success"})
#define REQUIRE(condition, message) \
  do { if (!(condition)) return (tilewright_status){TILEWRIGHT_BAD_ARGUMENT, message}; } while (0)
#define EXPECT(condition) REQUIRE(condition, "the arguments do not suit this variant")
#define TRY(expression) do { int code = (expression); if (code) return failure(code); } while (0)

/* A variant runs dry first, to check its arguments and to measure its scratch arrays. */
#define OFFER(variant)                                                \
  do {                                                                \
    arena scratch = {NULL, 0};                                        \
    if ((refusal = variant(call, &scratch, false)).code) break;       \
    TRY(open_arena(&scratch, call.stream));                           \
    tilewright_status status = variant(call, &scratch, true);         \
    if (scratch.data) TRY(cuMemFreeAsync(scratch.data, call.stream)); \
    return status;                                                    \
  } while (0)

HELPER tilewright_status failure(int code) {
  const char *message = NULL;
  cuGetErrorString(code, &message);
  return (tilewright_status){code, message ? message : "the CUDA driver failed"};
}

/* The driver's own words for a cubin that is too new for it name no cause. */
HELPER tilewright_status explained(tilewright_status status, int cuda_major) {
  int version;
  if (status.code > 0 && !cuDriverGetVersion(&version) && version / 1000 < cuda_major)
    status.message = "this kernel was assembled for a later CUDA than the driver has: upgrade the "
                     "driver, or export again with an older ptxas";
  return status;
}

/* Contexts. These give the driver's status. */

/* Memory from a pool belongs to no context. The runtime API uses its device's primary one. */
HELPER int context_of(void *address, void **context) {
  static void *_Atomic primaries[MAX_DEVICES];
  int ordinal = 0, device, code = cuInit(0);
  if (code) return code;
  *context = NULL;
  if (address && !cuPointerGetAttribute(context, POINTER_CONTEXT, address) && *context) return 0;
  if (address && (code = cuPointerGetAttribute(&ordinal, POINTER_DEVICE, address))) return code;
  if (ordinal < 0 || ordinal >= MAX_DEVICES) return INVALID_DEVICE;
  if ((*context = primaries[ordinal])) return 0;
  if ((code = cuDeviceGet(&device, ordinal))) return code;
  if (!(code = cuDevicePrimaryCtxRetain(context, device))) primaries[ordinal] = *context;
  return code;
}

/* A thread that has made no call to CUDA has no context, and borrows that of an array. */
HELPER int enter_context(void *address, void **borrowed) {
  void *current = NULL;
  *borrowed = NULL;
  if (!cuCtxGetCurrent(&current) && current) return 0;
  int code = context_of(address, borrowed);
  return code ? code : cuCtxPushCurrent_v2(*borrowed);
}

/* For set-up that belongs to no stream, which a graph capture would otherwise forbid. */
#define EVEN_DURING_CAPTURE(statement)        \
  do {                                        \
    int mode = RELAXED_CAPTURE;               \
    cuThreadExchangeStreamCaptureMode(&mode); \
    statement;                                \
    cuThreadExchangeStreamCaptureMode(&mode); \
  } while (0)

/* Arithmetic */

HELPER bool within(int64_t value, int64_t low, int64_t high) {
  return low <= value && value <= high;
}

/* Rounded down, to zero or up, as `direction` is -1, 0 or 1. It never traps. */
HELPER int64_t quotient(int64_t a, int64_t b, int direction) {
  if (b == 0 || b == -1) return (int64_t)((uint64_t)a * (uint64_t)b);
  int sign = (a < 0) == (b < 0) ? 1 : -1;
  return a / b + (a % b != 0 && sign == direction ? direction : 0);
}

HELPER int64_t round_up(int64_t size, int64_t multiple) {
  return quotient(size > 1 ? size : 1, multiple, 1) * multiple;
}

/* Arrays */

typedef struct {
  char *data;
  int rank, itemsize;
  bool is_empty;
  int64_t shape[MAX_RANK], strides[MAX_RANK];
  int64_t low, high; /* The least and the greatest offset of an element. */
} view;

HELPER bool read_array(view *out, tilewright_array array, int rank, int itemsize) {
  if (array.rank != rank || (rank && !array.shape)) return false;
  *out = (view){.data = array.data, .rank = rank, .itemsize = itemsize};
  int64_t packed = 1;
  for (int axis = rank - 1; axis >= 0; --axis) {
    int64_t size = out->shape[axis] = array.shape[axis], reach;
    out->strides[axis] = array.strides ? array.strides[axis] : packed;
    out->is_empty |= size == 0;
    if (size < 0 || __builtin_mul_overflow(packed, size ? size : 1, &packed)) return false;
    if (__builtin_mul_overflow(size ? size - 1 : 0, out->strides[axis], &reach)) return false;
    if (!within(reach, -(INT64_C(1) << 55), INT64_C(1) << 55)) return false;
    *(reach < 0 ? &out->low : &out->high) += reach;
  }
  return out->is_empty || (array.data && (uintptr_t)array.data % itemsize == 0);
}

/* Whether each stride steps past all that the smaller strides reach. */
HELPER bool has_distinct_elements(const view *a) {
  for (int axis = 0; axis < a->rank && !a->is_empty; ++axis) {
    if (a->shape[axis] < 2) continue;
    int64_t step = a->strides[axis] < 0 ? -a->strides[axis] : a->strides[axis], reach = 0;
    for (int other = 0; other < a->rank; ++other) {
      if (other == axis || a->shape[other] < 2) continue;
      int64_t own = a->strides[other] < 0 ? -a->strides[other] : a->strides[other];
      if (own <= step) reach += own * (a->shape[other] - 1);
    }
    if (step <= reach) return false;
  }
  return true;
}

HELPER bool ends_before(const view *a, const view *b) {
  return (uintptr_t)a->data + (uintptr_t)((a->high + 1) * a->itemsize) <=
         (uintptr_t)b->data + (uintptr_t)(b->low * b->itemsize);
}

HELPER bool are_apart(const view *a, const view *b) {
  return a->is_empty || b->is_empty || ends_before(a, b) || ends_before(b, a);
}

HELPER bool are_same(const view *a, const view *b) {
  bool same = a->data == b->data && a->rank == b->rank;
  for (int axis = 0; same && axis < a->rank; ++axis)
    same = a->shape[axis] == b->shape[axis] &&
           (a->shape[axis] < 2 || a->strides[axis] == b->strides[axis]);
  return same;
}

/* Scratch arrays */

typedef struct { void *data; int64_t used; } arena;

/* Takes memory even for an empty array, and at most `most` elements. */
HELPER bool carve(view *out, arena *from, int rank, const int64_t *shape, int itemsize,
                  int64_t most) {
  *out = (view){.rank = rank, .itemsize = itemsize};
  out->data = (char *)((uintptr_t)from->data + from->used);
  int64_t count = 1;
  for (int axis = rank - 1; axis >= 0; --axis) {
    if (!within(out->shape[axis] = shape[axis], 0, most)) return false;
    int64_t room = round_up(shape[axis], axis == rank - 1 ? ROW_ALIGNMENT / itemsize : 1);
    out->strides[axis] = count;
    if (__builtin_mul_overflow(count, room, &count) || count > most) return false;
    out->high += (shape[axis] ? shape[axis] - 1 : 0) * out->strides[axis];
  }
  from->used += count * itemsize;
  return true;
}

/* Unlike the default pool, ours keeps memory between calls. */
HELPER int create_pool(void *_Atomic *out, int device) {
  _Alignas(8) int pinned_on_device[22] = {1, 0, 1, device}; /* A CUmemPoolProps. */
  uint64_t kept = UINT64_C(1) << 30;
  void *pool, *none = NULL;
  int code = cuMemPoolCreate(&pool, pinned_on_device);
  if (code) return code;
  code = cuMemPoolSetAttribute(pool, RELEASE_THRESHOLD, &kept);
  if (code || !atomic_compare_exchange_strong(out, &none, pool))
    cuMemPoolDestroy(pool); /* Or another thread was first. */
  return code;
}

/* Allocates what a dry run has used. */
HELPER int open_arena(arena *scratch, void *stream) {
  static void *_Atomic pools[MAX_DEVICES];
  if (!scratch->used) return 0;
  int device, code = cuCtxGetDevice(&device);
  if (code || device >= MAX_DEVICES) return code ? code : INVALID_DEVICE;
  if (!pools[device]) EVEN_DURING_CAPTURE(code = create_pool(&pools[device], device));
  if (!code) code = cuMemAllocFromPoolAsync(&scratch->data, scratch->used, pools[device], stream);
  scratch->used = 0;
  return code;
}

/* Launches. These give the driver's status. */

/* Inner axes first. Two more than the array has let each copy say where that axis ends. */
typedef struct { int order[5]; uint32_t box[5], steps[5]; int rank, dtype, swizzle; } tma_box;

HELPER int describe(tensor_map *map, const view *a, tma_box copy) {
  uint64_t shape[5] = {0}, strides[6] = {0};
  for (int axis = 0; axis < copy.rank; ++axis) {
    shape[axis] = round_up(a->shape[copy.order[axis]], 1); /* Scratch arrays may be empty. */
    strides[axis] = a->strides[copy.order[axis]] * a->itemsize;
  }
  bool is_cut = copy.rank > a->rank;
  if (is_cut) {
    for (int axis = 0; axis < copy.rank; ++axis)
      if (copy.order[axis] == copy.order[a->rank]) shape[axis] = (1 << 30) + (axis >= a->rank);
    strides[a->rank + 1] = -strides[a->rank] % (UINT64_C(1) << 34);
  }
  int version = 0, code = cuDriverGetVersion(&version);
  if (code) return code;
  code = cuTensorMapEncodeTiled(map, copy.dtype, copy.rank, a->data, shape, strides + 1, copy.box,
                                copy.steps, 0, copy.swizzle, PROMOTE_128_BYTES, 0);
  /* A bit is wrong for arrays under 128 KiB. Drivers after 13.1 know, unless an axis is cut. */
  if (!code && (is_cut || version <= 13010) && a->high * a->itemsize + 1 < 128 * 1024)
    map->words[1] &= ~(UINT64_C(1) << 21);
  return code;
}

HELPER int count_multiprocessors(int64_t *result) {
  int device, count = 0, code = cuCtxGetDevice(&device);
  if (!code) code = cuDeviceGetAttribute(&count, MULTIPROCESSOR_COUNT, device);
  *result = count;
  return code;
}

typedef struct {
  const unsigned char *cubin;
  const char *name;
  unsigned threads, shared;
  void *_Atomic kernel;     /* Loaded by the first launch, for every context. */
  _Atomic uint64_t devices; /* A bit for each that has been told of the shared memory. */
} device_function;

static void *null __attribute__((unused)); /* For two parameters that Triton adds. */

HELPER int load(device_function *function) {
  void *library, *kernel, *none = NULL;
  int code = cuLibraryLoadData(&library, function->cubin, NULL, NULL, 0, NULL, NULL, 0);
  if (code) return code;
  code = cuLibraryGetKernel(&kernel, library, function->name);
  if (code || !atomic_compare_exchange_strong(&function->kernel, &none, kernel))
    cuLibraryUnload(library); /* Or another thread was first. */
  return code;
}

HELPER int launch(device_function *function, int64_t programs, void *stream, void **parameters) {
  int device, code = cuCtxGetDevice(&device);
  if (!code && !function->kernel) EVEN_DURING_CAPTURE(code = load(function));
  if (code) return code;
  uint64_t bit = device < MAX_DEVICES ? UINT64_C(1) << device : 0;
  if (!(function->devices & bit)) {
    EVEN_DURING_CAPTURE(code = cuKernelSetAttribute(DYNAMIC_SHARED_BYTES, function->shared,
                                                    function->kernel, device));
    if (code) return code;
    function->devices |= bit;
  }
  return cuLaunchKernel(function->kernel, (unsigned)programs, 1, 1, function->threads, 1, 1,
                        function->shared, stream, parameters, NULL);
}
