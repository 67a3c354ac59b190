"""Small files and matrices, made afresh."""

import io

import numpy as np
import scipy.io
import scipy.sparse as sp


def written(save, *arguments, **options):
    file = io.BytesIO()
    save(file, *arguments, **options)
    return file.getvalue()


def market(matrix, **options):
    return written(scipy.io.mmwrite, matrix, **options)


def npy_header(shape, descr="<f8"):
    facts = {"descr": descr, "fortran_order": False, "shape": shape}
    return written(np.lib.format.write_array_header_1_0, facts)


def laplacian(side):
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return sp.csr_array(sp.kronsum(line, line))
