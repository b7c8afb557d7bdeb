// Kompute 0.9.0 ignores most Vulkan results and fixes some settings that we need to choose. It calls
// Vulkan through a table of function pointers, so wrapping entries of that table mends both.
#include "objects.hpp"
#include <chrono>
#include <map>

using Table = VULKAN_HPP_DEFAULT_DISPATCHER_TYPE;
static Table original;

// Remembers the first failure for guarded(), and drops the calls that would go on to use its null handle.
template <auto entry, typename Result, typename... Arguments> static Result VKAPI_CALL checked(Arguments... arguments) {
    if constexpr (std::is_void_v<Result>) {
        if (!firstFailure) (original.*entry)(arguments...);
    } else {
        const VkResult result = firstFailure ? firstFailure : (original.*entry)(arguments...);
        if (result < 0) firstFailure = result;
        return result;
    }
}

template <auto... entries> static void checkResults(Table &table) { ((table.*entries = checked<entries>), ...); }

// Tensors without Kompute's slow staging memory (eStorage) must still take copies, and have an address.
static VkResult VKAPI_CALL createCopyableBuffer(VkDevice device, const VkBufferCreateInfo *given,
                                                const VkAllocationCallbacks *allocator, VkBuffer *buffer) {
    auto info = *given;
    info.usage |= VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
                  VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
    return checked<&Table::vkCreateBuffer, VkResult>(device, &info, allocator, buffer);
}

static VkResult VKAPI_CALL allocateAddressable(VkDevice device, const VkMemoryAllocateInfo *given,
                                               const VkAllocationCallbacks *allocator, VkDeviceMemory *memory) {
    auto info = *given;
    const vk::MemoryAllocateFlagsInfo flags(vk::MemoryAllocateFlagBits::eDeviceAddress);
    info.pNext = &flags;
    return checked<&Table::vkAllocateMemory, VkResult>(device, &info, allocator, memory);
}

// kp::Sequence records over its command buffer, which is valid only with this flag.
static VkResult VKAPI_CALL createResettablePool(VkDevice device, const VkCommandPoolCreateInfo *given,
                                                const VkAllocationCallbacks *allocator, VkCommandPool *pool) {
    auto info = *given;
    info.flags |= VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT;
    return checked<&Table::vkCreateCommandPool, VkResult>(device, &info, allocator, pool);
}

// kp::Sequence makes a fence for each submit, which can cost more than the submit. Spent ones are kept instead.
static std::mutex fenceLock;
static std::map<VkDevice, std::vector<VkFence>> spentFences;

static VkResult VKAPI_CALL reuseFence(VkDevice device, const VkFenceCreateInfo *info,
                                      const VkAllocationCallbacks *allocator, VkFence *fence) {
    const std::lock_guard lock(fenceLock);
    auto &spent = spentFences[device];
    if (spent.empty()) return original.vkCreateFence(device, info, allocator, fence);
    *fence = spent.back();
    spent.pop_back();
    return original.vkResetFences(device, 1, fence);
}

static void VKAPI_CALL keepFence(VkDevice device, VkFence fence, const VkAllocationCallbacks *) {
    const std::lock_guard lock(fenceLock);
    spentFences[device].push_back(fence);
}

static void VKAPI_CALL destroyWithFences(VkDevice device, const VkAllocationCallbacks *allocator) {
    const std::lock_guard lock(fenceLock);
    for (const VkFence fence : spentFences[device]) original.vkDestroyFence(device, fence, nullptr);
    spentFences.erase(device);
    original.vkDestroyDevice(device, allocator);
}

// A thread that sleeps on a fence wakes late and with cold caches, which costs a token of a model a fifth of its time.
static VkResult VKAPI_CALL pollThenWait(VkDevice device, uint32_t count, const VkFence *fences, VkBool32 all,
                                        uint64_t timeout) {
    const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(pollMilliseconds);
    while (!firstFailure && std::chrono::steady_clock::now() < end)
        if (original.vkGetFenceStatus(device, fences[0]) != VK_NOT_READY) break;
    return checked<&Table::vkWaitForFences, VkResult>(device, count, fences, all, timeout);
}

void patchDispatcher() {
    Table &table = VULKAN_HPP_DEFAULT_DISPATCHER;
    original = table;
    table.vkCreateBuffer = createCopyableBuffer;
    table.vkAllocateMemory = allocateAddressable;
    table.vkCreateCommandPool = createResettablePool;
    table.vkCreateFence = reuseFence;
    table.vkWaitForFences = pollThenWait;
    table.vkDestroyFence = keepFence;
    table.vkDestroyDevice = destroyWithFences;
    checkResults<&Table::vkAllocateCommandBuffers, &Table::vkBindBufferMemory, &Table::vkGetBufferMemoryRequirements,
                 &Table::vkQueueSubmit>(table);
}
