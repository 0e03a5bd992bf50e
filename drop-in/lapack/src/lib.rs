//! `libneardag_lapack.so`: the exported symbols, each with the arguments of its Fortran interface. docs/drop-in.md is its guide.

neardag_drop_in::export! {
    Lapack;
    Gemm (transa transb m n k alpha a lda b ldb beta c ldc): S sgemm_, D dgemm_, C cgemm_, Z zgemm_;
    Syrk (uplo trans n k alpha a lda beta c ldc): S ssyrk_, D dsyrk_, C csyrk_, Z zsyrk_;
    Herk (uplo trans n k alpha a lda beta c ldc): C cherk_, Z zherk_;
    Trsm (side uplo transa diag m n alpha a lda b ldb): S strsm_, D dtrsm_, C ctrsm_, Z ztrsm_;
    Trmm (side uplo transa diag m n alpha a lda b ldb): S strmm_, D dtrmm_, C ctrmm_, Z ztrmm_;
    Potrf (uplo n a lda info): S spotrf_, D dpotrf_, C cpotrf_, Z zpotrf_;
    Potrs (uplo n nrhs a lda b ldb info): S spotrs_, D dpotrs_, C cpotrs_, Z zpotrs_;
    Posv (uplo n nrhs a lda b ldb info): S sposv_, D dposv_, C cposv_, Z zposv_;
    Potri (uplo n a lda info): S spotri_, D dpotri_, C cpotri_, Z zpotri_;
    Getrf (m n a lda ipiv info): S sgetrf_, D dgetrf_, C cgetrf_, Z zgetrf_;
    Getrs (trans n nrhs a lda ipiv b ldb info): S sgetrs_, D dgetrs_, C cgetrs_, Z zgetrs_;
    Gesv (n nrhs a lda ipiv b ldb info): S sgesv_, D dgesv_, C cgesv_, Z zgesv_;
    Getri (n a lda ipiv work lwork info): S sgetri_, D dgetri_, C cgetri_, Z zgetri_;
}
