#include <gtest/gtest.h>
#include <algorithm>
#include <set>

#include "backends/conformance.h"
#include "backends/ops.h"
#include "engine/rank_context.h"

namespace mutoscope {
namespace {

// A device with memory of its own, which can only copy. The library throws if it reads such a tensor as the host's.
class BareDevice : public Backend {
 public:
  std::string name() const override { return "bare"; }
  std::string device() const override { return "a device without arithmetic"; }
  Place place() const override { return Place::device; }

  Tensor allocate(Shape shape, DType dtype) override {
    const Tensor memory = Tensor::empty(shape, dtype);
    return {{memory.data(), [memory](std::byte*) {}}, std::move(shape), dtype, Place::device};
  }

  Tensor upload(const Tensor& host, DType dtype) override {
    Tensor y = allocate(host.shape(), dtype);
    copy(host, y);
    return y;
  }

  void copy(const Tensor& x, const Tensor& y) override {
    if (y.count() == 0) return;
    const Tensor values = Tensor::empty(y.shape(), x.dtype());
    each_element(x, [&, next = values.data()](const std::byte* from) mutable {
      next = std::copy_n(from, size_of(x.dtype()), next);
    });
    const Tensor converted = x.dtype() == y.dtype() ? values : convert(values, y.dtype());
    each_element(y, [&, next = converted.data()](std::byte* to) mutable {
      std::copy_n(std::exchange(next, next + size_of(y.dtype())), size_of(y.dtype()), to);
    });
  }

 private:
  static void each_element(const Tensor& x, std::function<void(std::byte*)> visit) {
    const std::function<void(int, std::byte*)> walk = [&](int axis, std::byte* at) {
      if (axis == x.rank()) return visit(at);
      for (int64_t i = 0; i < x.size(axis); ++i) walk(axis + 1, at + i * x.stride(axis) * size_of(x.dtype()));
    };
    walk(0, x.data());
  }
};

TEST(HostFallback, ADeviceThatOnlyCopiesPassesTheWholeSuite) {
  Ops ops(std::make_unique<BareDevice>(), DType::f32);
  for (const auto& [name, fault] : check_conformance(ops)) EXPECT_EQ(fault, "") << name;
  const std::vector<std::string> notes = ops.backend().take_notes();
  EXPECT_EQ(std::set(notes.begin(), notes.end()).size(), notes.size());
  EXPECT_EQ(std::ranges::count(notes, "the bare back end lacks attention, so that runs on the CPU, which is slow"), 1);
}

TEST(HostFallback, TheProfileSaysWhatRanOnTheCpu) {
  Ops ops(std::make_unique<BareDevice>(), DType::f32);
  ops.activate(ops.contiguous(ops.constant({4}, 1), DType::f32), Activation::silu);
  const std::vector<Report::Operation> operations = operations_of(ops);
  ASSERT_EQ(operations.size(), 2);
  EXPECT_EQ(operations[0].name, "activate on the CPU");
  EXPECT_EQ(operations[1].name, "copy");
}

TEST(SelfAttention, TheBackEndLearnsTheGridTheLayerAndTheStep) {
  struct Watcher : BareDevice {
    void attention(const Tensor&, const Tensor&, const Tensor&, const Softmax& softmax, const Tensor&) override {
      site = softmax.site.value();
    }

    AttentionSite site{};
  };
  Ops ops(std::make_unique<Watcher>(), DType::f32);
  const Tensor x = ops.constant({24, 2, 8}, 1);
  ops.begin_step(7);
  ops.self_attention(x, x, x, {2, 3, 4}, 5);
  const AttentionSite& site = dynamic_cast<Watcher&>(ops.backend()).site;
  EXPECT_EQ(std::tie(site.grid, site.layer, site.step), std::make_tuple(Shape{2, 3, 4}, 5, 7));
}

}  // namespace
}  // namespace mutoscope
