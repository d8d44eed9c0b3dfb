/* The peer of top_k_window: SGLang's v2 kernel, whose source scripts/bench-peers takes from its wheel. */
#include <deepseek_v4/topk_v2.cuh>
#include <tvm/ffi/extra/c_env_api.h>

namespace {

using Kernel = sglang::TopKKernel<true>;

/* A dense tensor on GPU 0: a vector if it has no columns. */
struct Dense {
  int64_t shape[2], strides[2];
  DLTensor tensor;

  Dense(void *data, uint8_t type, int64_t rows, int64_t columns = 0)
      : shape{rows, columns}, strides{columns ? columns : 1, 1},
        tensor{data, {kDLCUDA, 0}, columns ? 2 : 1, {type, 32, 1}, shape, strides, 0} {}
  tvm::ffi::TensorView view() const {
    return {&tensor};
  }
};

} // namespace

/* Once for all layers of a step, so it is not timed. */
extern "C" void plan(void *stream, int64_t rows, void *lengths, void *metadata) {
  TVMFFIEnvSetStream(kDLCUDA, 0, stream, nullptr);
  Kernel::plan(Dense(lengths, kDLInt, rows).view(), Dense(metadata, kDLInt, rows + 1, 2).view(), -1);
}

extern "C" void decode(void *stream, int64_t rows, int64_t n, int64_t k, int64_t page_size, void *scores, void *lengths, void *page_table, void *metadata, void *indices) {
  TVMFFIEnvSetStream(kDLCUDA, 0, stream, nullptr);
  Dense pages(page_table, kDLInt, rows, n / page_size);
  Kernel::transform_paged(Dense(scores, kDLFloat, rows, n).view(), Dense(lengths, kDLInt, rows).view(), pages.view(), Dense(indices, kDLInt, rows, k).view(), page_size, Dense(metadata, kDLInt, rows + 1, 2).view(), {});
}

extern "C" void prefill(void *stream, int64_t rows, int64_t n, int64_t k, void *scores, void *lengths, void *offsets, void *indices) {
  TVMFFIEnvSetStream(kDLCUDA, 0, stream, nullptr);
  Kernel::transform_ragged(Dense(scores, kDLFloat, rows, n).view(), Dense(lengths, kDLInt, rows).view(), {}, Dense(offsets, kDLInt, rows).view(), Dense(indices, kDLInt, rows, k).view());
}
