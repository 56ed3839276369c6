// What nvcc and the standard headers would have declared. The sizes are those of 64-bit Linux.
//
// A function with a body is translated like the user's own, or replaces its call if it is one
// expression that names each parameter once. intrinsics.py translates those without one.
#include "core.h"
#include "traits.h"
#include "real.h"
#include "halves.h"
#include "bits.h"
#include "groups.h"
#include "textures.h"
#include "wmma.h"
#include "libraries.h"
