#include <stdbool.h>
#include <stdint.h>

#ifndef TILEWRIGHT_ABI_VERSION
#define TILEWRIGHT_ABI_VERSION 1

#ifdef __cplusplus
#define TILEWRIGHT_EXTERN extern "C"
#else
#define TILEWRIGHT_EXTERN extern
#endif

/* An array in the memory of a GPU. `shape` and `strides` are in the host's memory. */
typedef struct {
  void *data;
  int rank;
  const int64_t *shape;
  const int64_t *strides; /* In elements. NULL means row-major with no gaps. */
} tilewright_array;

/* `code` is 0 on success, TILEWRIGHT_BAD_ARGUMENT, or the CUresult of a driver call that failed. */
typedef struct {
  int code;
  const char *message; /* A constant, never NULL. */
} tilewright_status;

#define TILEWRIGHT_BAD_ARGUMENT (-1)

#elif TILEWRIGHT_ABI_VERSION != 1
#error "these kernels were exported by releases of Tilewright whose C interfaces differ"
#endif
