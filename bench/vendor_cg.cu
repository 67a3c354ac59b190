// The fastest CG that NVIDIA's libraries give: cuSPARSE and cuBLAS with all scalars on the device,
// replayed from a graph, and with no stopping test.
#include <cublas_v2.h>
#include <cusparse.h>

#define CHECK(call) \
  if (int status = int(call)) return -double(status)

constexpr int ITERATIONS_PER_GRAPH = 10;

struct Scalars {
  double rho, next_rho, curvature, alpha, minus_alpha, beta, one;
};

__global__ void find_alpha(Scalars* s) {
  s->alpha = s->rho / s->curvature, s->minus_alpha = -s->alpha, s->one = 1;
}

__global__ void find_beta(Scalars* s) { s->beta = s->next_rho / s->rho, s->rho = s->next_rho; }

// `vectors` holds x = 0, r = b, p = b and q. Returns the seconds an iteration, or minus a status.
extern "C" double vendor_cg(int n, int entries, int* starts, int* columns, double* values,
                            double* vectors, int iterations) {
  double *x = vectors, *r = x + n, *p = r + n, *q = p + n, one = 1, zero = 0;
  cudaStream_t stream;
  cublasHandle_t dense;
  cusparseHandle_t sparse;
  CHECK(cudaStreamCreate(&stream));
  CHECK(cublasCreate(&dense));
  CHECK(cusparseCreate(&sparse));
  CHECK(cublasSetStream(dense, stream));
  CHECK(cusparseSetStream(sparse, stream));
  CHECK(cublasSetPointerMode(dense, CUBLAS_POINTER_MODE_DEVICE));

  cusparseSpMatDescr_t a;
  cusparseDnVecDescr_t from, to;
  CHECK(cusparseCreateCsr(&a, n, n, entries, starts, columns, values, CUSPARSE_INDEX_32I,
                          CUSPARSE_INDEX_32I, CUSPARSE_INDEX_BASE_ZERO, CUDA_R_64F));
  CHECK(cusparseCreateDnVec(&from, n, p, CUDA_R_64F));
  CHECK(cusparseCreateDnVec(&to, n, q, CUDA_R_64F));
  auto product = [&](auto stage, auto last) {
    return stage(sparse, CUSPARSE_OPERATION_NON_TRANSPOSE, &one, a, from, &zero, to, CUDA_R_64F,
                 CUSPARSE_SPMV_ALG_DEFAULT, last);
  };

  size_t dense_bytes = 32 << 20, sparse_bytes;
  char* room;
  Scalars* s;
  CHECK(product(cusparseSpMV_bufferSize, &sparse_bytes));
  CHECK(cudaMalloc(&room, dense_bytes + sparse_bytes));
  CHECK(cudaMalloc(&s, sizeof *s));
  CHECK(cublasSetWorkspace(dense, room, dense_bytes));
  CHECK(product(cusparseSpMV_preprocess, room + dense_bytes));
  CHECK(cublasDdot(dense, n, r, 1, r, 1, &s->rho));

  cudaGraph_t graph;
  cudaGraphExec_t replay;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
  for (int k = 0; k < ITERATIONS_PER_GRAPH; k++) {
    CHECK(product(cusparseSpMV, room + dense_bytes));
    CHECK(cublasDdot(dense, n, p, 1, q, 1, &s->curvature));
    find_alpha<<<1, 1, 0, stream>>>(s);
    CHECK(cublasDaxpy(dense, n, &s->alpha, p, 1, x, 1));
    CHECK(cublasDaxpy(dense, n, &s->minus_alpha, q, 1, r, 1));
    CHECK(cublasDdot(dense, n, r, 1, r, 1, &s->next_rho));
    find_beta<<<1, 1, 0, stream>>>(s);
    CHECK(cublasDscal(dense, n, &s->beta, p, 1));
    CHECK(cublasDaxpy(dense, n, &s->one, r, 1, p, 1));
  }
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&replay, graph, 0));

  // The first replay warms up.
  cudaEvent_t began, ended;
  float milliseconds;
  CHECK(cudaEventCreate(&began));
  CHECK(cudaEventCreate(&ended));
  for (int done = 0; done < iterations; done += ITERATIONS_PER_GRAPH) {
    CHECK(cudaGraphLaunch(replay, stream));
    if (done == 0) CHECK(cudaEventRecord(began, stream));
  }
  CHECK(cudaEventRecord(ended, stream));
  CHECK(cudaEventSynchronize(ended));
  CHECK(cudaEventElapsedTime(&milliseconds, began, ended));
  CHECK(cublasDestroy(dense));
  CHECK(cusparseDestroy(sparse));
  CHECK(cudaFree(room));
  CHECK(cudaFree(s));
  return milliseconds / 1e3 / (iterations - ITERATIONS_PER_GRAPH);
}
