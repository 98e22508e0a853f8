"""Reads the name of a Python call in a trace, and tells the user's own files from libraries'. No file is opened.

torch strips every folder on `sys.path` from these names, so an installed package looks like one of the user's.
Only its name can tell.
"""

import re
from sys import stdlib_module_names

from ridgeline.records import Frame
from ridgeline.sites import COLLECTOR, GENERATED, INSTALLED, LOGGERS
from ridgeline.traces.table import MODULE

TOP_LEVEL = "<module>"
MAX_NAME = 1000
PYTHON_CALL = re.compile(r"(?P<path>.*)\((?P<line>-?\d{1,9})\): (?P<function>.*)", re.DOTALL)
NATIVE_CALL = re.compile(r"<built-in (?:function|method) (?P<function>\w+)(?: of (?P<owner>\w+))?")
OF_TORCH = ("Tensor", "Parameter", "type", "torch", "PyCapsule", "pybind11_builtins")
STANDARD = re.compile(r"(?:.*/)?(?:lib(?:64)?/python[\d.]+t?|Lib)/(.*)")
CHECKOUT = re.compile(
    r".*/(torch/(?:nn|autograd|optim|utils|cuda|amp|distributed|profiler|fx|_\w+)\b.*)|.*/src/(transformers/.*)"
)
NOT_RELATIVE = re.compile(r"^(/|~|[A-Za-z]:)|(^|/)(\.\.|home|Users)/")
# Packages that run within a step or around one, in rows: torch's own, models, trainers, kernels, data and tools.
LIBRARIES = re.compile(
    r"torch(vision|audio|text|data|metrics|ao|rec|codec|_geometric|_scatter|_sparse|_xla|_npu)?|functorch|triton|"
    r"transformers|diffusers|timm|peft|trl|sentence_transformers|ultralytics|detectron2|mm(cv|engine|det)|monai|dgl|"
    r"accelerate|(pytorch_)?lightning(_fabric|_utilities)?|deepspeed|megatron|fairscale|composer|ignite|fastai|keras|"
    r"vllm|sglang|sgl_kernel|tensorrt(_llm)?|flash_attn|flashinfer|xformers|apex|transformer_engine|bitsandbytes|"
    r"liger_kernel|aiter|deep_gemm|cutlass|cupy|numba|einops|opt_einsum|kornia|ridgeline|"
    r"numpy|scipy|pandas|pyarrow|sklearn|skimage|sympy|mpmath|networkx|PIL|cv2|albumentations|librosa|soundfile|h5py|"
    r"datasets|webdataset|tokenizers|tiktoken|sentencepiece|safetensors|huggingface_hub|fsspec|regex|gym(nasium)?|"
    r"ray|hydra|omegaconf|click|typer|fire|absl|yaml|jinja2|pydantic|attr|packaging|filelock|psutil|six|wrapt|dill|"
    r"typing_extensions|requests|urllib3|google|grpc|zmq|msgspec|matplotlib|colorama|anyio|uvloop|uvicorn|starlette|"
    r"fastapi|IPython|ipykernel(_launcher)?|traitlets|tornado|debugpy|_?pytest|pluggy|" + LOGGERS
)
HUB_KERNELS = ("kernels/_internals/", "kernels/layer/")  # transformers calls it, and users have folders of that name


def frame_of(name: str) -> Frame | None:
    """None for a native function that tells nothing."""
    if name.startswith(MODULE):
        return Frame("torch/nn/modules/module.py", 0, "forward", "torch")
    if native := NATIVE_CALL.match(name):
        function, owner = native.groups()
        if function == "collect" and not owner:
            return COLLECTOR
        library = "torch" if owner in OF_TORCH else owner if owner and LIBRARIES.fullmatch(owner) else None
        return Frame(f"{library}/", 0, function, library) if library else None
    if not (call := PYTHON_CALL.fullmatch(name[-MAX_NAME:])):
        return None
    file, library = place(call["path"])
    if call["function"] == TOP_LEVEL and file == f"{library}.py" == call["path"]:
        library = None  # a script that is named like a standard module, as profile.py is
    return Frame(file, max(0, int(call["line"])), call["function"], library)


def native_text(name: str) -> str:
    """What the line that calls a native function must hold."""
    native = NATIVE_CALL.match(name)
    return f".{native['function']}(" if native else ""


def place(path: str) -> tuple[str, str | None]:
    """A file's relative name, and its library."""
    path = re.sub(r"^(\./)+", "", path[-MAX_NAME:].replace("\\", "/"))
    folder, _, base = path.rpartition("/")
    if GENERATED.search(path):
        return base, "transformers" if "transformers_modules" in path else "torch"
    if path.startswith("<") and not path.startswith("<ipython-input"):  # as in <frozen runpy> and <string>
        return base, base.removeprefix("<frozen ").partition(".")[0].strip("<>") or "builtins"
    if known := INSTALLED.match(f"/{path}") or STANDARD.match(path) or CHECKOUT.match(path):
        name = known[known.lastindex or 1]
        return name, _package(name)
    if folder.rpartition("/")[2] == "bin" and "." not in base:  # an installed command
        return base, "runpy"
    if NOT_RELATIVE.search(path):
        return base, None
    package = _package(path)
    is_library = package in stdlib_module_names or LIBRARIES.fullmatch(package) or path.startswith(HUB_KERNELS)
    return path, package if is_library else None


def _package(name: str) -> str:
    return name.partition("/")[0].removesuffix(".py") or "builtins"
