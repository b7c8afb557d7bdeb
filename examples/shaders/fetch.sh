#!/bin/sh
# Downloads the three shaders that the descriptions here name, each from its own repository and under its own licence.
set -e
cd "$(dirname "$0")"

# fetch OWNER/NAME COMMIT FOLDER
fetch() {
    target=sources/${1#*/}
    git init -q "$target"
    git -C "$target" fetch -q --depth 1 "https://github.com/$1" "$2"
    git -C "$target" checkout -q "$2" -- "$3"
}

fetch ggml-org/ggml d99724f2b141fed9e1a9f402213506c081433465 src/ggml-vulkan/vulkan-shaders
fetch jeffbolznv/vk_cooperative_matrix_perf cc3f225f90f98d1dae5c1c9ac07b339ada2a029a shaders
fetch Tencent/ncnn a4d2ea1d4422c9e849f166fd7a4aefb52f942f6a src/layer/vulkan/shader/gemm.comp
