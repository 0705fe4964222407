/* Multiplies matrices with an exported kernel, and checks the products on the CPU. */

#include <stdio.h>
#include <stdlib.h>

#include "matmul.h"

/* What this program needs of cuda.h, so that it builds with no CUDA toolkit. */
int cuInit(unsigned flags);
int cuDeviceGet(int *device, int index);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxPushCurrent_v2(void *context);
int cuCtxPopCurrent_v2(void **context);
int cuMemAllocAsync(void **address, size_t bytes, void *stream);
int cuMemFreeAsync(void *address, void *stream);
int cuMemcpyHtoDAsync_v2(void *device, const void *host, size_t bytes, void *stream);
int cuMemcpyDtoHAsync_v2(void *host, void *device, size_t bytes, void *stream);
int cuStreamSynchronize(void *stream);

static void check(int code, const char *what) {
  if (!code) return;
  fprintf(stderr, "%s (code %d)\n", what, code);
  exit(EXIT_FAILURE);
}
#define CHECK(call) check(call, #call)

/* Small integers, whose products and sums are exact. */
static int element(int64_t index, int seed) { return (int)((index * index + seed) % 7 % 5) - 2; }

static void *upload_halves(int64_t count, int seed) {
  static const uint16_t bits[] = {0xc000, 0xbc00, 0x0000, 0x3c00, 0x4000}; /* -2 to 2 */
  uint16_t *host = malloc(count * sizeof *host);
  void *device;
  for (int64_t i = 0; i < count; ++i) host[i] = bits[element(i, seed) + 2];
  CHECK(cuMemAllocAsync(&device, count * sizeof *host, NULL));
  CHECK(cuMemcpyHtoDAsync_v2(device, host, count * sizeof *host, NULL));
  CHECK(cuStreamSynchronize(NULL));
  free(host);
  return device;
}

static int64_t count_errors(int64_t m, int64_t n, int64_t k) {
  tilewright_array a = {upload_halves(m * k, 1), 2, (int64_t[]){m, k}, NULL};
  tilewright_array b = {upload_halves(k * n, 3), 2, (int64_t[]){k, n}, NULL};
  tilewright_array c = {NULL, 2, (int64_t[]){m, n}, NULL};
  float *product = malloc(m * n * sizeof *product);
  CHECK(cuMemAllocAsync(&c.data, m * n * sizeof *product, NULL));

  tilewright_status status = matmul_launch(NULL, a, b, c);
  check(status.code, status.message);

  CHECK(cuMemcpyDtoHAsync_v2(product, c.data, m * n * sizeof *product, NULL));
  CHECK(cuStreamSynchronize(NULL));
  int64_t errors = 0;
  for (int64_t row = 0; row < m; ++row) {
    for (int64_t column = 0; column < n; ++column) {
      int sum = 0;
      for (int64_t i = 0; i < k; ++i) sum += element(row * k + i, 1) * element(i * n + column, 3);
      errors += product[row * n + column] != sum;
    }
  }
  printf("%d x %d x %d: %d errors\n", (int)m, (int)n, (int)k, (int)errors);
  CHECK(cuMemFreeAsync(a.data, NULL));
  CHECK(cuMemFreeAsync(b.data, NULL));
  CHECK(cuMemFreeAsync(c.data, NULL));
  free(product);
  return errors;
}

int main(void) {
  int device;
  void *context;
  CHECK(cuInit(0));
  CHECK(cuDeviceGet(&device, 0));
  CHECK(cuDevicePrimaryCtxRetain(&context, device));
  CHECK(cuCtxPushCurrent_v2(context));
  /* The first takes the tuned variant. The second has odd strides, and takes the general one. */
  int64_t errors = count_errors(200, 264, 136) + count_errors(67, 45, 33);
  CHECK(cuCtxPopCurrent_v2(&context));
  return errors ? EXIT_FAILURE : EXIT_SUCCESS;
}
