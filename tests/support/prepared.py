"""An upload's files, read back as the helpers would put them together."""

from protos.keystream import Keystream
from protos.payload import PayloadLayout
from protos.report_list import ReportList


def whole(file):
    return file.read(0, len(file))


def report_list_of(upload):
    legend = upload.legend
    return ReportList(legend.groups, whole(upload.tokens.names), whole(legend.reports))


def payload_of(upload):
    shape = len(upload.legend.reports), PayloadLayout.of(upload.legend.parameters).limbs
    first, second = (Keystream(seed).words(*shape) for seed in upload.seeds)
    return whole(upload.share).view("<u8").reshape(shape) ^ first ^ second
