// Buffers on the device, and mapped ones through which the host reaches them.
#include "objects.hpp"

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

gl_buffer *gl_buffer_new(gl_device *owner, uint32_t bytes) {
    return created<gl_buffer>([&](gl_buffer &buffer) {
        auto &storage = *(buffer.storage = std::make_shared<Storage>());
        storage.device = owner->device;
        storage.bytes = bytes;
        storage.tensor =
            std::make_unique<kp::Tensor>(storage.device->physical, storage.device->handle, nullptr, bytes, 1,
                                         kp::Tensor::TensorDataTypes::eUnsignedInt, kp::Tensor::TensorTypes::eStorage);
        storage.handle = storage.tensor->constructDescriptorBufferInfo().buffer;
    });
}

gl_buffer *gl_staging_new(gl_device *owner, uint32_t bytes) {
    return created<gl_buffer>([&](gl_buffer &buffer) {
        auto &storage = *(buffer.storage = std::make_shared<Storage>());
        storage.device = owner->device;
        storage.bytes = bytes;
        const vk::Device device = *storage.device->handle;
        using Usage = vk::BufferUsageFlagBits;
        storage.mappedBuffer = device.createBufferUnique({{}, bytes, Usage::eTransferSrc | Usage::eTransferDst});
        storage.handle = *storage.mappedBuffer;
        const auto needs = device.getBufferMemoryRequirements(storage.handle);
        storage.mappedMemory =
            device.allocateMemoryUnique({needs.size, hostMemoryType(*storage.device->physical, needs.memoryTypeBits)});
        device.bindBufferMemory(storage.handle, *storage.mappedMemory, 0);
        storage.data = static_cast<char *>(device.mapMemory(*storage.mappedMemory, 0, bytes));
    });
}

char *gl_staging_data(gl_buffer *buffer) { return buffer->storage->data; }

uint64_t gl_buffer_address(gl_buffer *buffer) {
    const auto &storage = *buffer->storage;
    return guarded<uint64_t>(0, [&] { return storage.device->handle->getBufferAddress({storage.handle}); });
}
