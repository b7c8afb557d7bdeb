// Opens the loader, an instance and a device.
#include "features.hpp"
#include <dlfcn.h>

VULKAN_HPP_DEFAULT_DISPATCH_LOADER_DYNAMIC_STORAGE

static VKAPI_ATTR vk::Bool32 VKAPI_CALL keepMessage(vk::DebugUtilsMessageSeverityFlagBitsEXT,
                                                    vk::DebugUtilsMessageTypeFlagsEXT,
                                                    const vk::DebugUtilsMessengerCallbackDataEXT *message,
                                                    void *owner) {
    auto &instance = *static_cast<Instance *>(owner);
    const std::lock_guard lock(instance.messageLock);
    instance.messages += std::string(message->pMessage) + "\n";
    return vk::False;
}

// The dispatcher asks for every function that the headers know. A loader older than those headers takes an
// unknown one for a device's function, and looks it up again with vkGetDeviceProcAddr, which the validation layer
// reports if it is an instance's. So we withhold the instance's extension functions that we never call.
static PFN_vkGetInstanceProcAddr loaderEntry;

static PFN_vkVoidFunction VKAPI_CALL findFunction(VkInstance instance, const char *text) {
    static const std::set<std::string_view> used = {"vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR",
                                                    "vkCreateDebugUtilsMessengerEXT",
                                                    "vkDestroyDebugUtilsMessengerEXT"};
    const std::string_view name = text;
    auto has = [&](const char *part) { return name.find(part) != name.npos; };
    const bool ofExtension = std::isupper(name.back());
    const bool ofInstance = has("PhysicalDevice") || has("Surface") || has("Display") || has("DebugReport");
    return ofExtension && ofInstance && !used.count(name) ? nullptr : loaderEntry(instance, text);
}

const char *gl_error() { return lastError.c_str(); }

void gl_free(void *object) { delete static_cast<Object *>(object); }

gl_instance *gl_instance_new(const char *loader, int validate) {
    return created<gl_instance>([&](gl_instance &result) {
        void *library = dlopen(loader, RTLD_NOW | RTLD_LOCAL);
        void *entry = library ? dlsym(library, "vkGetInstanceProcAddr") : nullptr;
        if (!entry) throw std::runtime_error(dlerror());
        VULKAN_HPP_DEFAULT_DISPATCHER = {};
        loaderEntry = reinterpret_cast<PFN_vkGetInstanceProcAddr>(entry);
        VULKAN_HPP_DEFAULT_DISPATCHER.init(findFunction);

        const char *layer = "VK_LAYER_KHRONOS_validation", *extension = "VK_EXT_debug_utils";
        const vk::ApplicationInfo application("gemm-ladder", 1, "Kompute", 1, VK_API_VERSION_1_3);
        const uint32_t count = validate ? 1 : 0;
        auto &instance = *(result.instance = std::make_shared<Instance>());
        instance.handle = vk::createInstanceUnique({{}, &application, count, &layer, count, &extension});
        VULKAN_HPP_DEFAULT_DISPATCHER.init(*instance.handle);
        patchDispatcher();
        if (!validate) return;

        using Severity = vk::DebugUtilsMessageSeverityFlagBitsEXT;
        using Type = vk::DebugUtilsMessageTypeFlagBitsEXT;
        instance.messenger = instance.handle->createDebugUtilsMessengerEXTUnique(
            {{}, Severity::eWarning | Severity::eError, Type::eValidation, keepMessage, &instance});
    });
}

const char *gl_take_messages(gl_instance *owner) {
    return guarded<const char *>(nullptr, [&] {
        thread_local std::string taken;
        const std::lock_guard lock(owner->instance->messageLock);
        taken = std::exchange(owner->instance->messages, {});
        return taken.c_str();
    });
}

gl_device *gl_device_new(gl_instance *owner, uint32_t index, uint32_t queueFamily) {
    return created<gl_device>([&](gl_device &result) {
        auto &device = *(result.device = std::make_shared<Device>());
        device.instance = owner->instance;
        const auto physical = device.instance->handle->enumeratePhysicalDevices().at(index);

        // Everything on, but for the driver's bounds checks: edges are the shader's job.
        Features features(physical);
        features.all.features.robustBufferAccess = false;
        features.matrix.cooperativeMatrixRobustBufferAccess = false;

        const float priority = 1;
        const vk::DeviceQueueCreateInfo queue({}, queueFamily, 1, &priority);
        device.physical = std::make_shared<vk::PhysicalDevice>(physical);
        device.owner = physical.createDeviceUnique({{}, queue, {}, features.extensions, nullptr, &features.all});
        device.handle = std::make_shared<vk::Device>(*device.owner);
        device.queue = std::make_shared<vk::Queue>(device.owner->getQueue(queueFamily, 0));
        device.queueFamily = queueFamily;
        device.reportsStatistics = features.statistics.pipelineExecutableInfo;
    });
}
