// The objects behind the C interface, and the guard that keeps exceptions out of C.
#pragma once
#include <fmt/format.h>
#include <functional>
#include <kompute/Algorithm.hpp>
#include <kompute/Sequence.hpp>
#include <kompute/Tensor.hpp>
#include <mutex>
#include <utility>

#pragma GCC visibility push(default)
extern "C" {
#include "bridge.h"
}
#pragma GCC visibility pop

struct Object {
    virtual ~Object() = default;
};

struct Instance {
    vk::UniqueInstance handle;
    std::mutex messageLock;
    std::string messages;
    vk::UniqueDebugUtilsMessengerEXT messenger;
};

// Host memory through which uploads and downloads pass, a slice at a time.
struct Window {
    vk::UniqueDeviceMemory memory;
    vk::UniqueBuffer buffer;
    char *data = nullptr;
    std::shared_ptr<kp::Sequence> sequence;
};

struct Device {
    std::shared_ptr<Instance> instance;
    std::shared_ptr<vk::PhysicalDevice> physical;
    vk::UniqueDevice owner;
    std::shared_ptr<vk::Device> handle;
    std::shared_ptr<vk::Queue> queue;
    uint32_t queueFamily = 0;
    bool reportsStatistics = false;
    std::array<Window, 2> windows;

    std::shared_ptr<kp::Sequence> newSequence() const {
        return std::make_shared<kp::Sequence>(physical, handle, queue, queueFamily, 0);
    }
};

struct gl_instance : Object {
    std::shared_ptr<Instance> instance;
};

struct gl_device : Object {
    std::shared_ptr<Device> device;
};

struct gl_buffer : Object {
    std::shared_ptr<Device> device;
    std::shared_ptr<kp::Tensor> tensor;
};

// A Kompute operation made of any function that records commands.
struct Commands : kp::OpBase {
    std::function<void(const vk::CommandBuffer &)> recorder;
    explicit Commands(decltype(recorder) recorder) : recorder(std::move(recorder)) {}
    void record(const vk::CommandBuffer &commands) override { recorder(commands); }
    void preEval(const vk::CommandBuffer &) override {}
    void postEval(const vk::CommandBuffer &) override {}
};

// Everything before it finishes, and is visible, before anything after it starts.
inline void fullBarrier(const vk::CommandBuffer &commands) {
    using Access = vk::AccessFlagBits;
    using Stage = vk::PipelineStageFlagBits;
    const vk::MemoryBarrier barrier(Access::eMemoryWrite, Access::eMemoryRead | Access::eMemoryWrite);
    commands.pipelineBarrier(Stage::eAllCommands, Stage::eAllCommands, {}, barrier, {}, {});
}

// What copies wrote becomes visible to the host.
inline void hostBarrier(const vk::CommandBuffer &commands) {
    using Stage = vk::PipelineStageFlagBits;
    const vk::MemoryBarrier barrier(vk::AccessFlagBits::eTransferWrite, vk::AccessFlagBits::eHostRead);
    commands.pipelineBarrier(Stage::eTransfer, Stage::eHost, {}, barrier, {}, {});
}

inline thread_local std::string lastError;
inline thread_local VkResult firstFailure = VK_SUCCESS; // set by patches.cpp

inline void throwIfFailed() {
    if (firstFailure) throw std::exception();
}

template <typename Result, typename Body> Result guarded(Result failure, Body body) noexcept {
    try {
        const Result result = body();
        throwIfFailed();
        return result;
    } catch (const std::exception &error) {
        lastError = error.what();
    } catch (...) {
        lastError = "unknown C++ exception";
    }
    if (firstFailure) lastError = "Vulkan reported " + vk::to_string(vk::Result(firstFailure));
    firstFailure = VK_SUCCESS;
    return failure;
}

template <typename Body> int status(Body body) noexcept {
    return guarded(-1, [&] { return body(), 0; });
}

template <typename T, typename Body> T *created(Body fill) noexcept {
    return guarded<T *>(nullptr, [&] {
        auto object = std::make_unique<T>();
        fill(*object);
        throwIfFailed();
        return object.release();
    });
}

// patches.cpp
void patchDispatcher();
inline thread_local uint32_t pinnedSubgroupSize = 0;
inline thread_local bool captureStatistics = false;
inline thread_local vk::Pipeline newestPipeline;

// buffers.cpp
void openWindows(Device &device);
