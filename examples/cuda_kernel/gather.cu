// out[i] = table[indices[i]], where a negative index counts from the end.
#include <cassert>
#include <cstdint>

enum Fault { NONE, DROPS_THE_TAIL, ASSERTS_ON_NEGATIVES, READS_TOO_FAR, USES_ONE_BLOCK };

__global__ void gather_kernel(
    const float* table, const int64_t* indices, float* out, int size, int count, int fault) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  int64_t index = indices[i];
  if (fault == ASSERTS_ON_NEGATIVES) assert(index >= 0);
  if (index < 0) index += size;
  // A load whose value is thrown away, which no comparison can see.
  if (fault == READS_TOO_FAR && ((const volatile float*)table)[index + 1] == 12345.678f)
    __nanosleep(1);
  out[i] = table[index];
}

extern "C" void gather(
    const float* table, const int64_t* indices, float* out, int size, int count, int fault,
    void* stream) {
  int blocks = fault == DROPS_THE_TAIL && count > 128 ? count / 128 : (count + 127) / 128;
  int threads = 128;
  if (fault == USES_ONE_BLOCK) blocks = 1, threads = count;
  gather_kernel<<<blocks, threads, 0, (cudaStream_t)stream>>>(
      table, indices, out, size, count, fault);
}
