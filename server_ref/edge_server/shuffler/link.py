"""The server's connection to a shuffler."""

from contextlib import closing

from edge_sdk.device.transport import Transport
from edge_sdk.secure_sum.fragments import Shuffler
from edge_sdk.secure_sum.ring import Ring
from edge_sdk.wire import messages as m
from edge_sdk.wire.lines import ShufflerAddress, from_line

PATH = "/v1/fragments"


def link(line: str) -> Shuffler:
    shuffler = from_line(line, ShufflerAddress)

    def ask(batch: m.FragmentBatch) -> m.FragmentSum:
        limit = Ring(batch.coordinates, batch.bits, batch.tally_slots).packed_size + 1024
        with closing(Transport(shuffler.address, shuffler.pin, timeout=600, versioned=False)) as transport:
            answer: m.FragmentSum = transport.call(PATH, batch, m.FragmentSum, limit)
        return answer

    return ask
