import pickle
from contextlib import suppress

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from vbl_bs.estimators import payloads
from vbl_bs.estimators.job import Job
from vbl_bs.rounds.inputs import Inputs
from vbl_bs.rounds.ledger import Round, Tally
from vbl_bs.wire import messages as m
from vbl_bs.wire.codec import BadMessage, decode, encode
from vbl_bs.wire.sockets import CHUNK, assemble

JOB = Job(algorithm="dvbl", options={"x": 0.5}, clusters=[[1], [0]], shape=(1, 2, 3), max_rounds=9)
ROUND = Round(1, [b"a", None], [0])
INPUTS = Inputs([b"m"], [b"d"], {"covariances": b"e"}, [[b"h"]], [[b"s"]])
FAULTS = [m.Fault("kill", 1, 2)]
EXAMPLES = [
    m.Hello(4, 2.0),
    m.Welcome(1, 2, 3, {"0": 4}),
    m.Subscribed(),
    m.Working(0, 3),
    m.Activity([m.Span("round", 1.0, 2.5, 0, round=3, pu=1, pid=7, clusters=[2])]),
    m.Join(7, ["dvbl"], 2),
    m.Fence("late"),
    m.Submit(0, JOB, b"y", INPUTS, [None, b"c"], "drop", FAULTS),
    m.Assign(3, JOB, [1], [b"o"], INPUTS, [b"p", None], [ROUND], FAULTS),
    m.Release(3),
    m.Report(3, 1, [b"a", None], [True]),
    m.Bundle([3], ROUND),
    m.Replayed(3),
    m.Alive(),
    m.Finish(3, [b"x"], 0.5),
    m.Raised(3, "no"),
    m.Result(0, "done", "", [b""], [Tally(1)], [1], [m.Event("a", "b")], [m.Usage(0, 1, [1])]),
]
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63)
    | st.floats()
    | st.binary()
    | st.text(),
    lambda inner: st.lists(inner, max_size=9) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=12,
)


def test_every_message_survives_the_round_trip():
    assert {type(message) for message in EXAMPLES} == set(m.Message.__subclasses__())
    assert [decode(encode(message)) for message in EXAMPLES] == EXAMPLES


@given(st.lists(st.binary() | st.none()), st.lists(st.booleans()))
def test_any_report_survives_the_round_trip(said, settled):
    assert decode(encode(m.Report(0, 1, said, settled))) == m.Report(0, 1, said, settled)


def decodes_or_is_dropped(data):
    with suppress(BadMessage):
        assert isinstance(decode(data), m.Message)


@settings(max_examples=300)
@given(st.binary(max_size=100))
def test_arbitrary_bytes_raise_nothing_else(data):
    decodes_or_is_dropped(data)
    with suppress(ValueError):
        assert all(isinstance(array, np.ndarray) for array in payloads.unpack(data))


@settings(max_examples=500)
@given(st.sampled_from(EXAMPLES), st.integers(0, 999), st.binary(max_size=3), st.integers(0, 3))
def test_damaged_messages_raise_nothing_else(message, place, patch, cut):
    data = encode(message)
    place %= len(data)
    decodes_or_is_dropped(data[:place] + patch + data[place + cut :])


@settings(max_examples=200)
@given(st.sampled_from(EXAMPLES), st.integers(0, 99), VALUES)
def test_a_field_of_any_type_raises_nothing_else(message, place, value):
    version, body = msgpack.unpackb(encode(message))
    body[place % len(body)] = value
    decodes_or_is_dropped(msgpack.packb([version, body]))


@pytest.mark.parametrize(
    ("chunks", "why"),
    [
        ([pickle.dumps(m.Hello())], "malformed"),
        ([], "malformed"),
        ([msgpack.packb([m.VERSION, ["os.system", "true"]])], "malformed"),
        ([msgpack.packb([m.VERSION + 1, ["Hello"]])], "wrong-version"),
        ([bytes(CHUNK + 1)], "oversized"),
        ([b"x"] * 70_000, "oversized"),
    ],
)
def test_a_bad_message_names_its_kind(chunks, why):
    with pytest.raises(BadMessage, match=why):
        assemble(chunks)


@given(
    hnp.arrays(st.sampled_from(["?", "u1", ">u2", "i8", "f4", "c8", ">c16"]), hnp.array_shapes())
)
def test_arrays_survive_the_round_trip(array):
    back, turned = payloads.unpack(payloads.pack(array, array.T))
    np.testing.assert_array_equal(back, array)
    np.testing.assert_array_equal(turned, array.T)


def test_no_payload_can_hold_objects():
    with pytest.raises(ValueError, match="not a list of arrays"):
        payloads.unpack(msgpack.packb([["O8", [1], bytes(8)]]))


@given(hnp.arrays(bool, st.tuples(st.integers(1, 4), st.integers(1, 30))))
def test_censored_rows_survive_the_round_trip(support):
    values = np.arange(support.size, dtype=np.float32).reshape(support.shape)
    sent = [payloads.pack_censored(*pair) for pair in zip(support, values, strict=True)]
    bitmap, kept = payloads.unpack_censored(sent, support.shape[1], np.float32)
    np.testing.assert_array_equal(bitmap, support)
    np.testing.assert_array_equal(kept, values[support])
