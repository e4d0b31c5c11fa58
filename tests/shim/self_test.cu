/* Shows that the shim runs correct code correctly, and catches the mistakes it is there to catch. */
#include <cublasLt.h>
#include <initializer_list>
#include <setjmp.h>
#include <stdarg.h>
#include <unistd.h>

extern "C" {
#include <cmocka.h>
}

#define OK(call) assert_int_equal(call, 0)

extern __shared__ uint4 dynamic_shared[];
static cudaStream_t stream;
static float *device, *pinned;
enum { COUNT = 4096, BYTES = COUNT * sizeof(float) };

static int open_device(void **) {
    return cudaStreamCreate(&stream) || cudaMalloc((void **)&device, BYTES) || cudaMallocHost((void **)&pinned, BYTES);
}
static int close_device(void **) { return cudaDeviceReset(); }

template <typename... Parameters, typename... Arguments>
static cudaError_t launch(void (*kernel)(Parameters...), dim3 grid, dim3 block, size_t shared, Arguments... arguments) {
    cudaLaunchConfig_t config = {grid, block, shared, stream, nullptr, 0};
    return cudaLaunchKernelEx(&config, kernel, arguments...);
}

static const float *download() {
    OK(cudaMemcpyAsync(pinned, device, BYTES, cudaMemcpyDeviceToHost, stream));
    OK(cudaStreamSynchronize(stream));
    return pinned;
}

template <typename T>
static __global__ void __launch_bounds__(256) block_sum(float *out, bool barrier) {
    __shared__ T partial[8];
    T sum = threadIdx.x + blockIdx.x;
    for (int lanes = 16; lanes; lanes /= 2) sum += __shfl_xor_sync(~0u, sum, lanes);
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum;
    if (barrier) __syncthreads();
    if (threadIdx.x) return;
    for (unsigned warp = 1; warp < blockDim.x / 32; warp++) sum += partial[warp];
    out[blockIdx.x] = sum;
}

static void sums_need_their_barrier(void **) {
    for (auto kernel : {block_sum<float>, block_sum<double>, block_sum<int>}) {
        OK(launch(kernel, 3, 256, 0, device, true));
        for (int block = 0; block < 3; block++) assert_true(download()[block] == 255 * 128 + 256 * block);
    }
    OK(launch(block_sum<float>, 2, 256, 0, device, false));
    download();
    assert_true(isnan(pinned[0]) != isnan(pinned[1]));
}

static __global__ void last_writer(float *out) { *out = blockIdx.y; }

static void the_order_of_blocks_alternates(void **) {
    OK(launch(last_writer, dim3(1, 5), 1, 0, device));
    OK(launch(last_writer, dim3(1, 5), 1, 0, device + 1));
    assert_true(download()[0] == 4 && pinned[1] == 0);
}

static __global__ void store(float *out, int index, float value) { out[index] = value; }

template <typename T>
static __global__ void store_shared(int index) {
    extern __shared__ uint4 dynamic_shared[];
    ((T *)dynamic_shared)[index] = 1;
}

static __global__ void load_shared(float *out) {
    out[blockIdx.x] = ((float *)dynamic_shared)[0], dynamic_shared[0] = {};
}

static void fresh_memory_is_poisoned(void **) {
    OK(cudaMemsetAsync(device, 0, 8, stream));
    OK(launch(load_shared, 2, 1, 16, device));
    for (int i = 0; i < 3; i++) assert_true(isnan(download()[i]));
}

static void an_overrun_is_caught(void **) {
    assert_int_equal(cudaMemsetAsync(device + 1, 0, BYTES, stream), cudaErrorInvalidValue);
    OK(launch(store, 1, 1, 0, device, COUNT, 1));
    assert_int_equal(cudaFree(device), cudaErrorIllegalAddress);
}

static void a_shared_overrun_is_caught(void **) {
    OK(launch(store_shared<float>, 1, 1, 16, 4));
    assert_int_equal(cudaStreamSynchronize(stream), cudaErrorIllegalAddress);
}

static void the_host_cannot_touch_device_memory(void **) {
    int ends[2];
    OK(pipe(ends));
    assert_int_equal(write(ends[1], device, 4), -1);
    close(ends[0]), close(ends[1]);
}

static __global__ void shuffle_after_exit() {
    if (threadIdx.x < 20) __shfl_xor_sync(~0u, 1, 1);
}

static void a_shuffle_needs_every_lane(void **) {
    OK(launch(shuffle_after_exit, 1, 32, 0));
    assert_int_equal(cudaStreamSynchronize(stream), cudaErrorLaunchFailure);
}

static __global__ void divergent_barrier() {
    if (threadIdx.x < 32) __syncthreads();
    __syncthreads();
}

static void a_divergent_barrier_is_caught(void **) {
    OK(launch(divergent_barrier, 1, 64, 0));
    assert_int_equal(cudaStreamSynchronize(stream), cudaErrorLaunchFailure);
}

static void launches_have_limits(void **) {
    float on_host;
    assert_int_equal(launch(store_shared<float>, 0, 1, 16, 0), cudaErrorInvalidConfiguration);
    assert_int_equal(launch(store_shared<float>, dim3(1, 65536), 1, 16, 0), cudaErrorInvalidConfiguration);
    assert_int_equal(launch(store_shared<float>, 1, dim3(33, 32), 16, 0), cudaErrorInvalidConfiguration);
    assert_int_equal(launch(store, 1, 1, 0, &on_host, 0, 1), cudaErrorInvalidValue);
    assert_int_equal(launch(store_shared<float>, 1, 1, 49153, 0), cudaErrorInvalidValue);
    OK(cudaFuncSetAttribute((const void *)store_shared<float>, cudaFuncAttributeMaxDynamicSharedMemorySize, 100000));
    OK(launch(store_shared<float>, 1, 1024, 100000, 24999));
    OK(cudaStreamSynchronize(stream));
}

static void an_early_refill_or_read_goes_wrong(void **) {
    cudaEvent_t copied;
    OK(cudaEventCreate(&copied));
    pinned[0] = 1, pinned[1] = 0;
    OK(cudaMemcpyAsync(device, pinned, 4, cudaMemcpyHostToDevice, stream));
    OK(cudaEventRecord(copied, stream));
    OK(cudaMemcpyAsync(pinned + 1, device, 4, cudaMemcpyDeviceToHost, stream));
    pinned[0] = 2;
    OK(cudaEventSynchronize(copied));
    assert_true(pinned[1] == 0);
    OK(cudaStreamSynchronize(stream));
    assert_true(pinned[1] == 2);
    OK(cudaEventDestroy(copied));
}

static void a_capture_freezes_arguments_and_forbids_waiting(void **) {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    OK(launch(store, 1, 1, 0, device, 0, 7));
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphInstantiate(&executable, graph));
    OK(cudaGraphDestroy(graph));
    assert_true(isnan(download()[0]));
    OK(cudaGraphLaunch(executable, stream));
    OK(cudaGraphExecDestroy(executable));
    assert_true(download()[0] == 7);
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    assert_int_equal(cudaStreamSynchronize(stream), cudaErrorStreamCaptureUnsupported);
    assert_int_equal(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureInvalidated);
}

/* D (M, N) = A' B in fp32 from fp8 A (K, M) and B (K, N), at these offsets into `device`. */
enum { M = 16, N = 3, K = 32, B_AT = 1024, D_AT = 2048 };
static float a_value(int i) { return i * 5 % 17 - 8; }
static float b_value(int i) { return ldexpf(i % 7 - 3, -(i % 3)); }

static __global__ void fill_fp8(float *out) {
    int i = 2 * threadIdx.x;
    __nv_fp8x2_storage_t *a = (__nv_fp8x2_storage_t *)out, *b = (__nv_fp8x2_storage_t *)(out + B_AT);
    a[threadIdx.x] = __nv_cvt_float2_to_fp8x2(make_float2(a_value(i), a_value(i + 1)), __NV_SATFINITE, __NV_E4M3);
    b[threadIdx.x] = __nv_cvt_float2_to_fp8x2(make_float2(b_value(i), b_value(i + 1)), __NV_SATFINITE, __NV_E5M2);
}

static void matmuls_are_right_and_checked(void **) {
    cublasLtHandle_t handle;
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t a = nullptr, b = nullptr, d = nullptr;
    cublasLtMatmulPreference_t preference = nullptr;
    cublasLtMatmulHeuristicResult_t found;
    int count, transpose = CUBLAS_OP_T;
    float one = 1, zero = 0;
    OK(cublasLtCreate(&handle) || cublasLtMatmulPreferenceCreate(&preference));
    OK(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    OK(cublasLtMatrixLayoutCreate(&a, CUDA_R_8F_E4M3, K, M, K) ||
       cublasLtMatrixLayoutCreate(&b, CUDA_R_8F_E5M2, K, N, K));
    OK(cublasLtMatrixLayoutCreate(&d, CUDA_R_32F, M, N, M));
    auto choose = [&] {
        return cublasLtMatmulAlgoGetHeuristic(handle, operation, a, b, d, d, preference, 1, &found, &count);
    };
    auto multiply = [&](float *out) {
        return cublasLtMatmul(handle, operation, &one, device, a, device + B_AT, b, &zero, out, d, out, d, &found.algo,
                              nullptr, 0, stream);
    };
    assert_int_equal(choose(), CUBLAS_STATUS_INVALID_VALUE);
    OK(cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSA, &transpose, sizeof transpose));
    OK(choose());
    assert_int_equal(multiply(device + D_AT + 4), CUBLAS_STATUS_NOT_SUPPORTED);
    assert_int_equal(multiply(device), CUBLAS_STATUS_INVALID_VALUE);
    OK(launch(fill_fp8, 1, M * K / 2, 0, device));
    OK(multiply(device + D_AT));
    download();
    for (int i = 0; i < M * N; i++) {
        float sum = 0;
        for (int k = 0; k < K; k++) sum += a_value(i % M * K + k) * b_value(i / M * K + k);
        assert_true(pinned[D_AT + i] == sum);
    }
    for (auto layout : {a, b, d}) OK(cublasLtMatrixLayoutDestroy(layout));
    OK(cublasLtMatmulDescDestroy(operation) || cublasLtMatmulPreferenceDestroy(preference) || cublasLtDestroy(handle));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_device, close_device)

int main() {
    const CMUnitTest tests[] = {
        TEST(sums_need_their_barrier),
        TEST(the_order_of_blocks_alternates),
        TEST(fresh_memory_is_poisoned),
        TEST(an_overrun_is_caught),
        TEST(a_shared_overrun_is_caught),
        TEST(the_host_cannot_touch_device_memory),
        TEST(a_shuffle_needs_every_lane),
        TEST(a_divergent_barrier_is_caught),
        TEST(launches_have_limits),
        TEST(an_early_refill_or_read_goes_wrong),
        TEST(a_capture_freezes_arguments_and_forbids_waiting),
        TEST(matmuls_are_right_and_checked),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
