// Stands in for the compiler's header, so that the NEON rung's logic runs on any machine.
#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_NATIVE
#include <simde/arm/neon.h>
