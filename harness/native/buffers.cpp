// Device buffers, and transfers through two windows of host memory: the CPU copies through one while
// the device copies through the other.
#include "objects.hpp"
#include <cstring>

static constexpr uint64_t WINDOW_BYTES = 4 << 20;

// Uncached memory, which Kompute's own staging takes, is many times slower to read.
static uint32_t hostMemoryType(vk::PhysicalDevice physical, uint32_t allowed) {
    using Property = vk::MemoryPropertyFlagBits;
    const auto coherent = Property::eHostVisible | Property::eHostCoherent;
    const auto memory = physical.getMemoryProperties();
    for (const auto wanted : {coherent | Property::eHostCached, coherent})
        for (uint32_t i = 0; i < memory.memoryTypeCount; i++)
            if ((allowed >> i & 1) && (memory.memoryTypes[i].propertyFlags & wanted) == wanted) return i;
    throw std::runtime_error("the device has no host-visible memory");
}

void openWindows(Device &device) {
    const vk::Device handle = *device.handle;
    for (Window &window : device.windows) {
        using Usage = vk::BufferUsageFlagBits;
        window.buffer = handle.createBufferUnique({{}, WINDOW_BYTES, Usage::eTransferSrc | Usage::eTransferDst});
        const auto needs = handle.getBufferMemoryRequirements(*window.buffer);
        window.memory =
            handle.allocateMemoryUnique({needs.size, hostMemoryType(*device.physical, needs.memoryTypeBits)});
        handle.bindBufferMemory(*window.buffer, *window.memory, 0);
        window.data = static_cast<char *>(handle.mapMemory(*window.memory, 0, WINDOW_BYTES));
        window.sequence = device.newSequence();
    }
}

static void startCopy(Window &window, vk::Buffer from, vk::Buffer to, vk::BufferCopy region) {
    window.sequence->evalAsync(std::make_shared<Commands>([=](const vk::CommandBuffer &commands) {
        fullBarrier(commands);
        commands.copyBuffer(from, to, region);
        hostBarrier(commands);
    }));
}

static Window &windowAt(const gl_buffer &buffer, uint64_t offset) {
    return buffer.device->windows[offset / WINDOW_BYTES % 2];
}

static vk::Buffer handleFor(const gl_buffer &buffer, uint32_t bytes) {
    if (bytes > buffer.tensor->memorySize()) throw std::runtime_error("transfer past the end of a buffer");
    return buffer.tensor->constructDescriptorBufferInfo().buffer;
}

gl_buffer *gl_buffer_new(gl_device *owner, uint32_t bytes) {
    return created<gl_buffer>([&](gl_buffer &buffer) {
        buffer.device = owner->device;
        buffer.tensor =
            std::make_shared<kp::Tensor>(buffer.device->physical, buffer.device->handle, nullptr, bytes, 1,
                                         kp::Tensor::TensorDataTypes::eUnsignedInt, kp::Tensor::TensorTypes::eStorage);
    });
}

uint64_t gl_buffer_address(gl_buffer *buffer) {
    return guarded<uint64_t>(0, [&] { return buffer->device->handle->getBufferAddress({handleFor(*buffer, 0)}); });
}

int gl_write(gl_buffer *buffer, const char *data, uint32_t bytes) {
    return status([&] {
        const vk::Buffer target = handleFor(*buffer, bytes);
        for (uint64_t offset = 0; offset < bytes; offset += WINDOW_BYTES) {
            const uint64_t size = std::min(WINDOW_BYTES, bytes - offset);
            Window &window = windowAt(*buffer, offset);
            window.sequence->evalAwait();
            std::memcpy(window.data, data + offset, size);
            startCopy(window, *window.buffer, target, {0, offset, size});
        }
        for (Window &window : buffer->device->windows) window.sequence->evalAwait();
    });
}

int gl_read(gl_buffer *buffer, char *data, uint32_t bytes) {
    return status([&] {
        const vk::Buffer source = handleFor(*buffer, bytes);
        auto request = [&](uint64_t offset) {
            if (offset >= bytes) return;
            Window &window = windowAt(*buffer, offset);
            startCopy(window, source, *window.buffer, {offset, 0, std::min(WINDOW_BYTES, bytes - offset)});
        };
        request(0);
        for (uint64_t offset = 0; offset < bytes; offset += WINDOW_BYTES) {
            request(offset + WINDOW_BYTES);
            Window &window = windowAt(*buffer, offset);
            window.sequence->evalAwait();
            std::memcpy(data + offset, window.data, std::min(WINDOW_BYTES, bytes - offset));
        }
    });
}
