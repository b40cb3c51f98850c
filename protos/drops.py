"""What users call the reasons for which a report is dropped."""

from protos.v1.collector_pb2 import DropReason


def reason_name(reason: int) -> str:
    return DropReason.Name(DropReason.ValueType(reason)).removeprefix("DROP_REASON_").lower()
