"""A worker process on the helper's own machine."""

from importlib import import_module

from helper.mpc.memory import keep_freed_memory
from helper.service.children import answer_calls
from helper.service.workers.station import Station

keep_freed_memory()
import_module("helper.attribution.jobs")
answer_calls(Station().call)
