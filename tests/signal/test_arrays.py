import numpy as np
import pytest

from tests.support.literal import dft
from vbl_bs import InputError
from vbl_bs.signal.algebra import complex_normal
from vbl_bs.signal.arrays import Basis, to_angles

RNG = np.random.default_rng(0)
ATOMS = complex_normal(RNG, (24, 40))
BASES = {
    "ula": (Basis.parse("ULA", 24), dft(24)),
    "panel": (Basis.parse("upa:4x3x2", 24), np.kron(np.eye(2), np.kron(dft(4), dft(3)))),
    "none": (Basis.parse("none", 24), np.eye(24)),
    "dictionary": (Basis.parse("ula", 24, ATOMS), ATOMS / np.linalg.norm(ATOMS, axis=0)),
}


@pytest.mark.parametrize(("basis", "A_T"), BASES.values(), ids=BASES)
def test_eqs_3_and_4(basis, A_T):
    X, Q = complex_normal(RNG, (A_T.shape[1], 3)), complex_normal(RNG, (24, 9))
    H = dft(3) @ X.conj().T @ A_T.conj().T
    np.testing.assert_allclose(basis.to_channel(X.T), H, atol=1e-12)
    np.testing.assert_allclose(to_angles(H @ Q).T, basis.sensing_matrix(Q) @ X, atol=1e-12)


@pytest.mark.parametrize(("array", "cause"), [("upa:4x4", "16 ports"), ("ring", "unknown array")])
def test_an_array_that_does_not_fit_is_refused(array, cause):
    with pytest.raises(InputError, match=cause):
        Basis.parse(array, 24)
