"""An upload's files, read back as the helpers would put them together."""

from protos.payload import PayloadLayout, expand_share
from protos.report_list import ReportList


def whole(file):
    return file.read(0, len(file))


def report_list_of(upload):
    legend = upload.legend
    return ReportList(legend.groups, whole(upload.tokens.names), whole(legend.reports))


def payload_of(upload):
    shape = len(upload.legend.reports), PayloadLayout.of(upload.legend.parameters).limbs
    first, second = (expand_share(seed, *shape) for seed in upload.seeds)
    return whole(upload.share).view("<u8").reshape(shape) ^ first ^ second
