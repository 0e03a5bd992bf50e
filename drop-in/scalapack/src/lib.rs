//! `libneardag_scalapack.so`: the exported symbols, each with the arguments of its Fortran interface. docs/drop-in.md is its guide.

neardag_drop_in::export! {
    Scalapack;
    Gemm (transa transb m n k alpha a ia ja desca b ib jb descb beta c ic jc descc): S psgemm_, D pdgemm_, C pcgemm_, Z pzgemm_;
    Syrk (uplo trans n k alpha a ia ja desca beta c ic jc descc): S pssyrk_, D pdsyrk_, C pcsyrk_, Z pzsyrk_;
    Herk (uplo trans n k alpha a ia ja desca beta c ic jc descc): C pcherk_, Z pzherk_;
    Trsm (side uplo transa diag m n alpha a ia ja desca b ib jb descb): S pstrsm_, D pdtrsm_, C pctrsm_, Z pztrsm_;
    Trmm (side uplo transa diag m n alpha a ia ja desca b ib jb descb): S pstrmm_, D pdtrmm_, C pctrmm_, Z pztrmm_;
    Potrf (uplo n a ia ja desca info): S pspotrf_, D pdpotrf_, C pcpotrf_, Z pzpotrf_;
    Potrs (uplo n nrhs a ia ja desca b ib jb descb info): S pspotrs_, D pdpotrs_, C pcpotrs_, Z pzpotrs_;
    Posv (uplo n nrhs a ia ja desca b ib jb descb info): S psposv_, D pdposv_, C pcposv_, Z pzposv_;
    Potri (uplo n a ia ja desca info): S pspotri_, D pdpotri_, C pcpotri_, Z pzpotri_;
    Getrf (m n a ia ja desca ipiv info): S psgetrf_, D pdgetrf_, C pcgetrf_, Z pzgetrf_;
    Getrs (trans n nrhs a ia ja desca ipiv b ib jb descb info): S psgetrs_, D pdgetrs_, C pcgetrs_, Z pzgetrs_;
    Gesv (n nrhs a ia ja desca ipiv b ib jb descb info): S psgesv_, D pdgesv_, C pcgesv_, Z pzgesv_;
    Getri (n a ia ja desca ipiv work lwork iwork liwork info): S psgetri_, D pdgetri_, C pcgetri_, Z pzgetri_;
}
