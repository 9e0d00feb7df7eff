#include "families/registry.h"

#include <array>

namespace mutoscope {

// FAMILY declares and calls the function that a family's folder defines, such as wan_family in wan/family.cpp.
#define FAMILY(folder)               \
  [] {                               \
    const Family& folder##_family(); \
    return &folder##_family();       \
  }()

Families all_families() {
  static const std::array families{
      FAMILY(wan),
      FAMILY(ltx2),
      FAMILY(magi),
      FAMILY(h3),
  };
  return families;
}

}  // namespace mutoscope
