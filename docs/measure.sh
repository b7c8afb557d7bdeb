#!/bin/sh
# Repeats the runs that the docs cite, for an H100 and its host. Start it in the checkout.
#   python dev sh docs/measure.sh            those that are older than their kernels
#   python dev sh docs/measure.sh LABEL...   those with these labels
#   python dev sh docs/measure.sh --all      every one: about half an hour
# Each label's newest run replaces the one before. On another GPU, set LABEL_PREFIX, such as h200-, to keep them apart.
wanted=$*
if [ -z "$wanted" ]; then
    stale=$(gemm-ladder report --stale) || exit
    wanted=$(printf '%s\n' $stale | sed -n "s/^$LABEL_PREFIX//p")
fi
status=0

# run LABEL COMMAND...
run() {
    for each in $wanted; do
        if [ "$each" = "$1" ] || [ "$each" = --all ]; then
            shift
            "$@" || status=1
            return
        fi
    done
}

# bench LABEL ARGUMENTS..., with the variables in $limit
bench() { run "$1" env $limit gemm-ladder bench --force --only --label "$LABEL_PREFIX$@"; }
limit=

# run_model LABEL ARGUMENTS...
run_model() { run "$1" gemm-ladder model --label "$LABEL_PREFIX$@"; }

# Attention
bench attention --op attention naive tiled flash flash_coopmat flash_split efficient flash2 cudnn --dtype f16
bench attention-f32 --op attention naive tiled flash efficient torch --dtype f32 --sizes 2048 --batch 4 --heads 16
bench prefill --op attention flash_coopmat flash_split efficient flash2 cudnn --dtype f16 --suite prefill
bench decode --op attention flash_coopmat decode flash_split efficient flash2 cudnn ggml --dtype f16 --suite decode
bench unseen-attention --op attention auto flash2 --dtype f16 --suite unseen --max-seconds 1000
bench long --op attention flash_coopmat flash2 --dtype f16 --sizes 65536 --heads 2 --causal
run block gemm-ladder block --force --label ${LABEL_PREFIX}block --gemm coopmat_naive coopmat coopmat_tiled --attention flash_coopmat

# Findings
run ceilings gemm-ladder ceilings --force
for name in workgroup padding shuffles precision fusion softmax steps emulation; do
    run $name gemm-ladder experiment $name
done

# The GPU ladder
bench ladder naive coalesced tiled register_tiled partially_vectorized vectorized double_buffered \
    subgroup_shuffle warp_tiled pipelined split_k last_wave coopmat_naive coopmat coopmat_tiled coopmat2 packed \
    coopmat_split cublas avx512 avx512_bf16 avx512_vnni amx_bf16 numpy --max-seconds 0.4
bench first first cublas --sizes 4096
teaching=$(printf 'course/lessons/%s.comp ' 01_first 02_coalesced 03_tiled 04_register_tiled 05_vec4 06_padded \
    07_double_buffered 08_shuffles 09_warp_tiled 12_last_wave 13_fragments 14_fragment_tiles 15_covered_refill 16_packed 17_f16x3)
bench teaching $teaching cublas --sizes 4096
bench headline-f32 last_wave cublas --dtype f32 --sizes 4096
bench headline-f16 packed cublas ggml --dtype f16 --sizes 4096
bench unseen-f32 auto cublas --suite unseen --dtype f32 --max-seconds 1000
bench unseen-f16 auto cublas ggml --suite unseen --dtype f16 --max-seconds 1000
bench f16x3 f16x3 cublas --dtype f32 --sizes 2048 4096 8192
bench unseen-emulated auto auto_emulated cublas --suite unseen-large --dtype f32 --max-seconds 1000
bench auto-cubes auto cublas --dtype f32 --sizes 4096 8192
bench examples auto cublas ggml --shapes docs/examples.csv --dtype f16
bench forms last_wave packed cublas --shapes docs/forms.csv
bench layouts-bf16 packed cublas --dtype bf16 --shapes docs/layouts.csv
bench layouts-int8 coopmat_tiled packed cublas --dtype int8 --shapes docs/layouts.csv
bench deepbench pipelined split_k gemv cublas --suite deepbench
bench llm gemv coopmat_gemv coopmat_tiled coopmat_split cublas --suite llm --dtype f16 --cold
bench bf16 coopmat_tiled cublas --dtype bf16 --sizes 256 512 1024 2048 4096 8192
bench int8 coopmat_tiled cublas amx_int8 --dtype int8 --trans-b --sizes 256 512 1024 2048 4096
bench ncnn pipelined ncnn --sizes 2048 4096

# Other engines' shaders, after examples/shaders/fetch.sh, and a user's op
theirs=examples/shaders
bench foreign-f16 $theirs/ggml_mul_mm.toml $theirs/nvidia_shmem.toml coopmat packed cublas --dtype f16 --trans-b --sizes 4096
bench foreign-f32 $theirs/ncnn_gemm.toml register_tiled last_wave cublas --dtype f32 --sizes 4096
bench own-op --op examples/softmax/softmax.py examples/softmax/naive.comp examples/softmax/by_rows.comp --sizes 4096

# Quantised weights, and a model with random ones
for type in q4_0 q8_0 q4_k q5_k q6_k; do
    bench linear-$type --op linear auto ggml --dtype $type --suite llm
    bench linear-unseen-$type --op linear auto ggml --dtype $type --suite unseen --max-seconds 1000
done
bench linear-ladder --op linear naive rows integer_dot staged fragments tiled one_token packed --dtype q4_0
# For these two, GEMM_LADDER_TOOLCHAIN should hold a build of ggml for the processor: see docs/results/linear.md
for type in q4_0 q8_0; do
    bench linear-cpu-$type --op linear vnni ggml_cpu --dtype $type --sizes 1x4096x14336 512x4096x4096 --threads 8 --interleave
done
for type in q4_0 q4_k q8_0 f16; do
    run_model model-$type random-8b --dtype $type --repeats 3
done
# Late in a conversation, long prompts, a prompt in a small and in a large cache, and a whole process to its first token
run_model depth-8b random-8b --dtype q4_0 --depth 0 512 4096 16384 --repeats 3
run_model depth-1b random-1b --dtype q4_k --depth 0 512 4096 16384 --repeats 3
for n in 4096 16384; do
    run_model prompt-$n random-8b --dtype q4_0 --prompt $n --tokens 16 --repeats 3
done
for n in 640 16384; do
    run_model cache-$n random-8b --dtype q4_0 --cache $n --repeats 3 --only
done
# This one prints its times and stores no row, so it runs only when it is named.
case " $wanted " in *" first-token "*) python docs/first_token.py || status=1 ;; esac
run_model model-ladder random-8b --dtype q4_0 --linear naive rows integer_dot staged fragments tiled \
    one_token packed auto --prompt 64 --tokens 16 --repeats 2 --only
for type in f16 q8_0 q6_k q4_k q4_0; do
    run_model perplexity-$type HuggingFaceTB/SmolLM2-135M-Instruct --dtype $type --perplexity docs/sample.txt
done

bench add --op add --sizes 2^10 2^13 2^16 2^20 2^24 2^28

# The CPU ladder, then each rung beside its peers, which are held to the rung's instructions
bench cpu-ladder cpu_naive cpu_blocked avx2 avx512 avx512_bf16 avx512_vnni amx_bf16 amx_int8 numpy mkl onednn \
    --sizes 1024 --threads 8
for n in 8 1; do
    turns="--interleave --sizes 2048 4096 --threads $n"
    limit=OPENBLAS_CORETYPE=Haswell
    bench avx2-$n avx2 numpy $turns
    limit=
    bench avx512-$n avx512 numpy mkl $turns
    limit=ONEDNN_MAX_CPU_ISA=AVX512_CORE_BF16
    bench avx512_bf16-$n avx512_bf16 onednn --dtype bf16 $turns
    bench avx512_vnni-$n avx512_vnni onednn --dtype int8 $turns
    limit=
    bench amx_bf16-$n amx_bf16 onednn --dtype bf16 $turns
    bench amx_int8-$n amx_int8 onednn --dtype int8 $turns
done

gemm-ladder report && exit $status
