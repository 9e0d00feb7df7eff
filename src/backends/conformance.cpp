#include "backends/conformance.h"

#include <algorithm>
#include <cmath>

#include "backends/conformance/checks.h"
#include "backends/reference/reference.h"
#include "core/text.h"
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

// As a share of the largest value. Each is a few units in the type's last place.
float tolerance_of(DType type) {
  if (type == DType::f32) return 4e-6F;
  return type == DType::f16 ? 1e-3F : 8e-3F;
}

// The contract rounds up to five times, and a back end without it once. Each is off by up to half a unit.
float tolerance_of(const conformance::Check& check, DType type, const Backend& backend) {
  if (check.needs_contract && !backend.keeps_roundings()) return 3 * tolerance_of(type);
  return check.exact ? 0 : std::max(check.tolerance, tolerance_of(type));
}

}  // namespace

std::string difference(const Tensor& got, const Tensor& wanted, float tolerance) {
  if (got.shape() != wanted.shape())
    return concat("the shape is ", to_string(got.shape()), ", not ", to_string(wanted.shape()));
  const std::span<const float> actual = got.floats();
  const std::span<const float> expected = wanted.floats();
  float largest = 0;
  for (const float value : expected) largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  for (size_t i = 0; i < expected.size(); ++i) {
    const bool same = actual[i] == expected[i] || (std::isnan(actual[i]) && std::isnan(expected[i]));
    if (same || std::abs(actual[i] - expected[i]) <= tolerance * largest) continue;
    return concat("element ", i, " is ", actual[i], ", not ", expected[i], " (off by ", actual[i] - expected[i], ")");
  }
  return "";
}

std::vector<CheckResult> check_conformance(Ops& ops) {
  using namespace conformance;
  Checks checks;
  add_fused_checks(checks);
  for (Check& check : checks) check.needs_contract = true;
  for (const auto add :
       {add_elementwise_checks, add_linear_checks, add_convolution_checks, add_attention_checks, add_range_checks}) {
    add(checks);
  }
  add_block_checks(checks, ops.backend());
  add_sparse_checks(checks, ops.backend().skips_blocks());
  add_encoded_checks(checks, ops.backend().multiplies(DType::i8));
  for (const DType format : {DType::i8, DType::f8_e4m3}) {
    if (ops.backend().multiplies(format)) add_eight_bit_checks(checks, format);
  }
  Ops reference(create_reference_backend(), DType::f32);
  std::vector<CheckResult> results;
  for (const DType type : {DType::f32, DType::f16, DType::bf16}) {
    for (const Check& check : checks) {
      const auto result_on = [&](Ops& target) {
        Trial trial{target, type};
        return target.download(check.run(trial));
      };
      CheckResult& result = results.emplace_back(concat(check.name, ", ", name_of(type)));
      try {
        result.fault = difference(result_on(ops), result_on(reference), tolerance_of(check, type, ops.backend()));
      } catch (const Cancelled&) {
        throw;
      } catch (const std::exception& error) {
        result.fault = error.what();
      }
    }
  }
  return results;
}

}  // namespace mutoscope
