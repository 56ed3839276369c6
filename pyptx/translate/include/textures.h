// Texture and surface objects. Each is a `px.Texture`, and textures.py translates these functions.
typedef struct __texture { uint64_t handle; } cudaTextureObject_t, cudaSurfaceObject_t, CUtexObject, CUsurfObject;
enum cudaSurfaceBoundaryMode { cudaBoundaryModeZero, cudaBoundaryModeClamp, cudaBoundaryModeTrap };
template <class T> __ANY T tex1Dfetch(__texture, int);
template <class T> __ANY T tex1D(__texture, float);
template <class T> __ANY T tex2D(__texture, float, float);
template <class T> __ANY T tex3D(__texture, float, float, float);
#define __SURFACE(name, ...)                                                                         \
    template <class T> __ANY T name##read(__texture, __VA_ARGS__, cudaSurfaceBoundaryMode = cudaBoundaryModeTrap); \
    template <class T> __ANY void name##write(T, __texture, __VA_ARGS__, cudaSurfaceBoundaryMode = cudaBoundaryModeTrap);
__SURFACE(surf1D, int) __SURFACE(surf2D, int, int) __SURFACE(surf3D, int, int, int)
template <class T> __ANY void surf2Dread(T *to, __texture t, int x, int y) { *to = surf2Dread<T>(t, x, y); }
