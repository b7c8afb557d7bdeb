// Pipelines, and the command buffers that dispatch them.
#include "objects.hpp"
#include <cstring>

struct gl_pipeline : Object {
    std::shared_ptr<Device> device;
    std::shared_ptr<kp::Algorithm> algorithm;
    std::string statistics;
};

struct gl_program : Object {
    std::shared_ptr<Device> device;
    vk::UniqueQueryPool queries; // Kompute's own are never reset, so they serve only once
    uint32_t timestamps = 0;
    std::shared_ptr<kp::Sequence> sequence;

    // The sequence keeps the recorder, and with it whatever the recorder captured.
    template <typename Recorder> void record(Recorder recorder) {
        sequence->record(std::make_shared<Commands>(std::move(recorder)));
    }
};

static std::vector<uint32_t> words(const char *data, uint32_t bytes) {
    std::vector<uint32_t> result(bytes / 4);
    std::memcpy(result.data(), data, result.size() * 4);
    return result;
}

static std::string statisticsOf(vk::Device device, vk::Pipeline pipeline) {
    std::string lines;
    for (const auto &each : device.getPipelineExecutableStatisticsKHR({pipeline, 0})) {
        using Format = vk::PipelineExecutableStatisticFormatKHR;
        if (each.format == Format::eInt64 || each.format == Format::eUint64)
            lines += fmt::format("{}={}\n", each.name.data(), each.value.i64);
    }
    return lines;
}

gl_pipeline *gl_pipeline_new(gl_device *owner, const char *spirv, uint32_t spirvBytes, gl_buffer **buffers,
                             uint32_t bufferCount, const uint32_t *constants, uint32_t constantCount,
                             uint32_t pushBytes, uint32_t subgroupSize) {
    return created<gl_pipeline>([&](gl_pipeline &pipeline) {
        std::vector<std::shared_ptr<kp::Tensor>> tensors;
        for (uint32_t i = 0; i < bufferCount; i++) tensors.push_back(buffers[i]->tensor);
        pinnedSubgroupSize = subgroupSize;
        captureStatistics = owner->device->reportsStatistics;
        pipeline.device = owner->device;
        // Built in two steps, so that the destructor cleans up after a pipeline that fails.
        pipeline.algorithm = std::make_shared<kp::Algorithm>(pipeline.device->handle);
        pipeline.algorithm->rebuild(tensors, words(spirv, spirvBytes), {1, 1, 1},
                                    std::vector<uint32_t>(constants, constants + constantCount),
                                    std::vector<uint32_t>(pushBytes / 4));
        if (captureStatistics) pipeline.statistics = statisticsOf(*pipeline.device->handle, newestPipeline);
    });
}

const char *gl_pipeline_statistics(gl_pipeline *pipeline) { return pipeline->statistics.c_str(); }

gl_program *gl_program_new(gl_device *owner, uint32_t timestamps) {
    return created<gl_program>([&](gl_program &program) {
        program.device = owner->device;
        program.sequence = program.device->newSequence();
        program.sequence->begin();
        program.timestamps = timestamps;
        if (!timestamps) return;
        program.queries = program.device->handle->createQueryPoolUnique({{}, vk::QueryType::eTimestamp, timestamps});
        program.record([=, pool = *program.queries](const vk::CommandBuffer &commands) {
            commands.resetQueryPool(pool, 0, timestamps);
        });
    });
}

int gl_record_dispatch(gl_program *program, gl_pipeline *pipeline, const char *push, uint32_t pushBytes, uint32_t x,
                       uint32_t y, uint32_t z) {
    return status([&] {
        auto constants = words(push, pushBytes);
        pipeline->algorithm->setPushConstants(constants.data(), constants.size(), 4);
        program->record([=, algorithm = pipeline->algorithm](const vk::CommandBuffer &commands) {
            algorithm->recordBindCore(commands);
            algorithm->recordBindPush(commands);
            commands.dispatch(x, y, z); // Kompute's recordDispatch would make an empty grid a non-empty one
        });
    });
}

int gl_record_copy(gl_program *program, gl_buffer *from, gl_buffer *to, uint32_t bytes) {
    return status([&] {
        program->record([=, source = from->tensor, target = to->tensor](const vk::CommandBuffer &commands) {
            commands.copyBuffer(source->constructDescriptorBufferInfo().buffer,
                                target->constructDescriptorBufferInfo().buffer, vk::BufferCopy(0, 0, bytes));
        });
    });
}

char *gl_mailbox(gl_device *owner) { return owner->device->windows[0].data; }

int gl_record_transfer(gl_program *program, gl_buffer *buffer, uint32_t offset, uint32_t bytes, int upload) {
    return status([&] {
        const vk::Buffer mailbox = *program->device->windows[0].buffer;
        program->record([=, tensor = buffer->tensor](const vk::CommandBuffer &commands) {
            const vk::Buffer own = tensor->constructDescriptorBufferInfo().buffer;
            if (upload) return commands.copyBuffer(mailbox, own, vk::BufferCopy(offset, 0, bytes));
            commands.copyBuffer(own, mailbox, vk::BufferCopy(0, offset, bytes));
            hostBarrier(commands);
        });
    });
}

int gl_program_clear(gl_program *program) {
    return status([&] { program->sequence->clear(); });
}

static void shaderBarrier(const vk::CommandBuffer &commands) {
    using Access = vk::AccessFlagBits;
    const auto stage = vk::PipelineStageFlagBits::eComputeShader;
    const vk::MemoryBarrier barrier(Access::eShaderWrite, Access::eShaderRead | Access::eShaderWrite);
    commands.pipelineBarrier(stage, stage, {}, barrier, {}, {});
}

int gl_record_barrier(gl_program *program, int shadersOnly) {
    return status([&] { program->record(shadersOnly ? shaderBarrier : fullBarrier); });
}

int gl_record_timestamp(gl_program *program, uint32_t index) {
    return status([&] {
        if (index >= program->timestamps) throw std::runtime_error("no such timestamp");
        program->record([=, pool = *program->queries](const vk::CommandBuffer &commands) {
            commands.writeTimestamp(vk::PipelineStageFlagBits::eBottomOfPipe, pool, index);
        });
    });
}

int gl_program_run(gl_program *program, uint64_t *ticks) {
    return status([&] {
        program->sequence->eval();
        if (!program->timestamps) return;
        const auto result = program->device->handle->getQueryPoolResults(
            *program->queries, 0, program->timestamps, program->timestamps * sizeof *ticks, ticks, sizeof *ticks,
            vk::QueryResultFlagBits::e64 | vk::QueryResultFlagBits::eWait);
        if (result != vk::Result::eSuccess) throw std::runtime_error("timestamps: " + vk::to_string(result));
    });
}
