#!/usr/bin/env bash
# Build a CPU wheel of vLLM from its makers' source release, because their published wheel needs CUDA.
#
# Usage: build_vllm.sh PYTHON VERSION WHEEL_DIR    (PYTHON must have torch). It prints the wheel's path.
#
# vLLM's own CMake build clones oneDNN, so this compiles the AVX2 extension directly and leaves oneDNN out; vLLM then
# uses torch's linear layers. The one wheel serves every x86-64 host with AVX2. vLLM's run-time Python is changed only
# so that it never picks the AMX kernels, which are not built, and so that it takes the runner that it has for other
# CPUs where, from 0.35 on, it would ask for a CPU build of Triton.
set -euo pipefail
python=$1 version=$2 wheels=$3
exec 3>&1 >&2

# A cached wheel is used only if this very script built it, against this very torch.
torch_version=$("$python" -c 'from importlib.metadata import version; print(version("torch"))')
label=$version+cpu.b$(cat "$0" - <<<"$torch_version" | sha256sum | cut -c1-12)
compgen -G "$wheels/vllm-$label-*.whl" >&3 && exit

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

export VLLM_TARGET_DEVICE=empty
"$python" -m pip install --quiet 'setuptools>=77.0.3,<81' setuptools-scm setuptools-rust wheel
VLLM_VERSION_OVERRIDE=$version "$python" -m pip download --quiet --no-deps --no-binary vllm --no-build-isolation \
    "vllm==$version"
tar xzf "vllm-$version.tar.gz" --strip-components=1

sed -i '/Helper function to release oneDNN handlers/,/#endif/{/#endif/!d}' csrc/cpu/torch_bindings.cpp
sed -i -e 's/rust_extensions=rust_extensions,/rust_extensions=[],/' \
    -e 's/package_data=package_data,/package_data={"vllm": [*package_data["vllm"], "*.so"]},/' setup.py
find vllm -name '*.py' -exec sed -i 's/torch\.cpu\._is_amx_tile_supported()/False/g' {} +
sed -i -e 's/== CpuArchEnum.X86 and not HAS_TRITON:/is None:/' \
    -e 's/return not HAS_TRITON and .* != CpuArchEnum.X86/return not HAS_TRITON/' vllm/platforms/cpu.py
(cd csrc/cpu && "$python" generate_cpu_attn_dispatch.py >/dev/null)

torch=$("$python" -c 'import torch; print(torch.__path__[0])')
headers=$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')
sources=$(sed -n '/set(VLLM_EXT_SRC_AVX2/,/)/p' cmake/cpu_extension.cmake | grep -o 'csrc/[^"]*' | grep -v dnnl)
if grep -q VLLM_STANDALONE_CPU_MRV2 cmake/cpu_extension.cmake; then
    sources+=$'\ncsrc/cpu/block_table.cpp\ncsrc/cpu/input_batch.cpp'
fi

echo "Compiling vLLM $version for the CPU (several minutes, once)"
xargs -P "$(nproc)" -I{} g++ -c {} -o {}.o -std=c++20 -O1 -w -fPIC -fopenmp -mavx2 -mf16c \
    -DNDEBUG -DVLLM_CPU_EXTENSION -DVLLM_NUMA_DISABLED -DVLLM_STANDALONE_CPU_MRV2 -DPy_LIMITED_API=3 \
    -Icsrc -I"$headers" -I"$torch/include" -I"$torch/include/torch/csrc/api/include" <<<"$sources"
find csrc -name '*.cpp.o' -exec g++ -shared -s -fopenmp -o vllm/_C_AVX2.abi3.so -L"$torch/lib" \
    -Wl,--no-as-needed -ltorch -ltorch_cpu -lc10 {} +
# vLLM imports one of three names: for AVX2, for AVX-512, and for AVX-512 with BF16.
cp vllm/_C_AVX2.abi3.so vllm/_C_AVX512.abi3.so
cp vllm/_C_AVX2.abi3.so vllm/_C.abi3.so

VLLM_VERSION_OVERRIDE=$label "$python" -m pip wheel --quiet --no-deps --no-build-isolation -w "$wheels" .
compgen -G "$wheels/vllm-$label-*.whl" >&3
