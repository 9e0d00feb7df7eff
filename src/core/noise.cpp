#include "core/noise.h"

#include <cmath>
#include <iomanip>
#include <locale>
#include <numbers>
#include <sstream>
#include <utility>

namespace mutoscope {
namespace {

constexpr size_t kGroup = 16;

// Turns 16 uniform values into normal ones: the first eight give the radii, and the rest the angles.
void box_muller(std::span<float> group) {
  for (size_t i = 0; i < kGroup / 2; ++i) {
    const float radius = std::sqrt(-2 * std::log(1 - group[i]));
    const float angle = 2 * std::numbers::pi_v<float> * group[i + kGroup / 2];
    group[i] = radius * std::cos(angle);
    group[i + kGroup / 2] = radius * std::sin(angle);
  }
}

}  // namespace

Tensor Noise::normal(Shape shape) {
  Tensor noise = Tensor::empty(std::move(shape));
  const std::span<float> values = noise.floats();
  if (values.size() < kGroup) {
    for (float& value : values) value = one_normal();
    return noise;
  }
  for (float& value : values) value = uniform_float();
  for (size_t i = 0; i + kGroup <= values.size(); i += kGroup) box_muller(values.subspan(i, kGroup));
  if (values.size() % kGroup != 0) {
    for (float& value : values.last(kGroup)) value = uniform_float();
    box_muller(values.last(kGroup));
  }
  return noise;
}

std::string Noise::state() const {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text << engine_ << ' ' << spare_.has_value() << ' ' << std::setprecision(17) << spare_.value_or(0);
  return text.str();
}

std::optional<Noise> Noise::with_state(const std::string& state) {
  std::istringstream text(state);
  text.imbue(std::locale::classic());
  Noise noise(0);
  bool has_spare = false;
  double spare = 0;
  if (!(text >> noise.engine_ >> has_spare >> spare)) return std::nullopt;
  if (has_spare) noise.spare_ = spare;
  return noise;
}

float Noise::uniform_float() { return static_cast<float>(engine_() & 0xffffffU) * 0x1p-24F; }

double Noise::uniform_double() {
  const uint64_t high = engine_();
  const uint64_t bits = (high << 32) | engine_();
  return static_cast<double>(bits & ((uint64_t{1} << 53) - 1)) * 0x1p-53;
}

float Noise::one_normal() {
  if (spare_) return static_cast<float>(std::exchange(spare_, std::nullopt).value_or(0));
  const double angle = 2 * std::numbers::pi * uniform_double();
  const double radius = std::sqrt(-2 * std::log1p(-uniform_double()));
  spare_ = radius * std::sin(angle);
  return static_cast<float>(radius * std::cos(angle));
}

}  // namespace mutoscope
