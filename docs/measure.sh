#!/bin/sh
# Every run that the docs cite, for an H100 and its host; about a quarter of an hour. Start it in the
# checkout with `./dev sh docs/measure.sh`. Each label's newest run replaces the one before.
b() { gemm-ladder bench --force --only "$@"; }

# Attention
b --label attention --op attention naive tiled flash flash_coopmat efficient flash2 cudnn --dtype f16
b --label attention-f32 --op attention naive tiled flash efficient torch --dtype f32 --sizes 2048 --batch 4 --heads 16
b --label prefill --op attention flash_coopmat efficient flash2 cudnn --dtype f16 --suite prefill
b --label decode --op attention flash_coopmat decode efficient flash2 cudnn --dtype f16 --suite decode
b --label long --op attention flash_coopmat flash2 --dtype f16 --sizes 65536 --heads 2 --causal
gemm-ladder block --force --label block --gemm coopmat_naive coopmat coopmat_tiled --attention flash_coopmat

# Findings
gemm-ladder ceilings --force
gemm-ladder experiment workgroup
gemm-ladder experiment padding
gemm-ladder experiment shuffles
gemm-ladder experiment precision
gemm-ladder experiment fusion
gemm-ladder experiment softmax

# The GPU ladder
b --label ladder naive coalesced tiled register_tiled partially_vectorized vectorized double_buffered \
    subgroup_shuffle warp_tiled pipelined split_k coopmat_naive coopmat coopmat_tiled coopmat2 cublas \
    avx512 amx_bf16 numpy --max-seconds 0.4
b --label forms pipelined coopmat_tiled cublas --shapes docs/forms.csv
b --label deepbench pipelined split_k gemv cublas --suite deepbench
b --label llm gemv coopmat_gemv coopmat_tiled cublas --suite llm --dtype f16 --cold
b --label bf16 coopmat_tiled cublas --dtype bf16 --sizes 256 512 1024 2048 4096 8192
b --label int8 coopmat_tiled cublas amx_int8 --dtype int8 --trans-b --sizes 256 512 1024 2048 4096
b --label ncnn pipelined ncnn --sizes 2048 4096
b --label add --op add --sizes 2^10 2^13 2^16 2^20 2^24 2^28

# The CPU ladder, then each rung beside its peers, which are held to the rung's instructions
b --label cpu-ladder cpu_naive cpu_blocked avx2 avx512 avx512_bf16 avx512_vnni amx_bf16 amx_int8 numpy mkl onednn \
    --sizes 1024 --threads 8
for n in 8 1; do
    turns="--interleave --sizes 2048 4096 --threads $n"
    OPENBLAS_CORETYPE=Haswell b --label avx2-$n avx2 numpy $turns
    b --label avx512-$n avx512 numpy mkl $turns
    ONEDNN_MAX_CPU_ISA=AVX512_CORE_BF16 b --label avx512_bf16-$n avx512_bf16 onednn --dtype bf16 $turns
    ONEDNN_MAX_CPU_ISA=AVX512_CORE_BF16 b --label avx512_vnni-$n avx512_vnni onednn --dtype int8 $turns
    b --label amx_bf16-$n amx_bf16 onednn --dtype bf16 $turns
    b --label amx_int8-$n amx_int8 onednn --dtype int8 $turns
done

gemm-ladder report
