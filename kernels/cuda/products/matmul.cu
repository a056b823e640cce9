// Matrix products, through cuBLASLt unless group.cu takes them. The algorithm depends on the
// shape alone, never on a timing taken in this run, so that runs repeat bit for bit.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cuda/products/cublas.cuh"
#include "kernels/cuda/products/tiles.cuh"

struct Product {
    ProductShape shape;
    ProductDescription description;
    cublasLtMatmulAlgo_t algorithm;
};

// The products of the last few micro-batches; the oldest gives way.
struct Products {
    static constexpr int KEPT = 128;
    Cublas cublas;
    Product known[KEPT];
    int next;
};

namespace {

Product *find_product(Products &products, const ProductShape &shape) {
    for (Product &product : products.known)
        if (!memcmp(&product.shape, &shape, sizeof shape)) return &product;
    cublasLtMatmulHeuristicResult_t first;
    if (!list_algorithms(products.cublas, shape, 1, &first)) return nullptr;
    Product &product = products.known[products.next];
    products.next = (products.next + 1) % Products::KEPT;
    product.shape = shape;
    product.algorithm = first.algo;
    describe(products.cublas, shape, product.description);
    return &product;
}

} // namespace

Products *open_products(pm_error *err) {
    Products *products = static_cast<Products *>(pm_allocate(1, sizeof(Products), err));
    if (products && open_cublas(products->cublas, err)) return products;
    free(products);
    return nullptr;
}

void close_products(Products *products) {
    if (products) products->cublas.Destroy(products->cublas.handle);
    free(products);
}

void matmul(pm_device *base, const pm_matmul *op) {
    Device &device = cuda_device(base);
    if (!require(device, device.work, "a product was asked for before `prepare`")) return;
    if (op->b_scale) return start_fp8(device, *op);
    if (start_group(device, {op->name, op, 1}, ALONE)) return;
    const Cublas &cublas = device.products->cublas;
    Product *product = find_product(*device.products, shape_of(*op));
    const cublasStatus_t status =
        product ? run_product(cublas, device, *op, product->description, product->algorithm)
                : CUBLAS_STATUS_NOT_SUPPORTED;
    if (status == CUBLAS_STATUS_SUCCESS) return;
    char what[256];
    snprintf(what, sizeof what, "cuBLASLt failed on %s (%ld x %ld x %ld): %s", op->name, op->m,
             op->n, op->k, cublas.GetStatusString(status));
    require(device, false, what);
}
