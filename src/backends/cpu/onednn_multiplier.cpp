#include <array>
#include <map>
#include <mutex>
#include <shared_mutex>

#include "backends/cpu/multiplier.h"
#include "backends/cpu/onednn.h"
#include "backends/cpu/workers.h"

namespace mutoscope {
namespace {

using dnnl::memory;

constexpr int64_t kTypicalRows = 192;

class OnednnMultiplier final : public Multiplier {
 public:
  DType operand_type() const override { return DType::u8; }
  std::vector<int64_t> row_tiles() const override { return {kTypicalRows}; }

  int64_t packed_bytes(int64_t depth, int64_t columns) const override {
    return round_up(static_cast<int64_t>(packed_layout(depth, columns).get_size()), 64);
  }

  void pack(const Tensor& b, std::byte* packed) const override {
    onednn_pack(engine_, b, DType::i8, packed_layout(b.size(0), b.size(1)), packed);
  }

  void multiply(const Tensor& a, const std::byte* packed, const Tensor& c, bool accumulate) const override {
    const ThreadLimit alone(1);
    const Product& product = product_for(a, c, accumulate);
    const dnnl::matmul::primitive_desc& plan = product.plan;
    dnnl::stream stream(engine_);
    product.primitive.execute(stream,
                              {{DNNL_ARG_SRC, memory(plan.src_desc(), engine_, a.data())},
                               {DNNL_ARG_WEIGHTS, memory(plan.weights_desc(), engine_, const_cast<std::byte*>(packed))},
                               {DNNL_ARG_DST, memory(plan.dst_desc(), engine_, c.data())},
                               {DNNL_ARG_SCRATCHPAD, memory(plan.scratchpad_desc(), engine_)}});
    stream.wait();
  }

 private:
  struct Product {
    dnnl::matmul::primitive_desc plan;
    dnnl::matmul primitive;
  };

  // The layout that oneDNN prefers for a typical number of rows then serves every number.
  memory::desc packed_layout(int64_t depth, int64_t columns) const {
    const ThreadLimit alone(1);
    const std::scoped_lock lock(mutex_);
    memory::desc& layout = layouts_[{depth, columns}];
    if (layout.is_zero()) {
      layout =
          dnnl::matmul::primitive_desc(engine_, {{kTypicalRows, depth}, memory::data_type::u8, memory::format_tag::ab},
                                       {{depth, columns}, memory::data_type::s8, memory::format_tag::any},
                                       {{kTypicalRows, columns}, memory::data_type::s32, memory::format_tag::ab})
              .weights_desc();
    }
    return layout;
  }

  const Product& product_for(const Tensor& a, const Tensor& c, bool accumulate) const {
    const std::array<int64_t, 6> key{a.size(0), a.size(1), c.size(1), a.stride(0), c.stride(0), accumulate ? 1 : 0};
    {
      const std::shared_lock lock(mutex_);
      if (const auto known = products_.find(key); known != products_.end() && known->second.primitive)
        return known->second;
    }
    const memory::desc weights = packed_layout(a.size(1), c.size(1));
    const std::scoped_lock lock(mutex_);
    Product& product = products_[key];
    if (!product.primitive) {
      product.plan = {engine_,
                      {a.shape(), memory::data_type::u8, memory::dims{a.stride(0), 1}},
                      weights,
                      {c.shape(), memory::data_type::s32, memory::dims{c.stride(0), 1}},
                      onednn_attributes(accumulate)};
      product.primitive = dnnl::matmul(product.plan);
    }
    return product;
  }

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  mutable std::shared_mutex mutex_;
  mutable std::map<std::array<int64_t, 2>, memory::desc> layouts_;
  mutable std::map<std::array<int64_t, 6>, Product> products_;
};

}  // namespace

void onednn_pack(const dnnl::engine& engine, const Tensor& b, DType type, const memory::desc& layout,
                 std::byte* packed) {
  const ThreadLimit alone(1);
  // Converting first leaves oneDNN only the reorders that it has fast code for on every processor.
  const bool by_rows = b.stride(1) == 1;
  const Tensor rows = by_rows ? b : b.permute({1, 0});
  const bool is_ready = rows.dtype() == type && rows.is_contiguous();
  const Tensor dense = is_ready ? rows : Tensor::empty(rows.shape(), type);
  if (!is_ready) simd::copy(rows, dense, {0, rows.size(0)});
  memory from({b.shape(), onednn_type(type), by_rows ? memory::format_tag::ab : memory::format_tag::ba}, engine,
              dense.data());
  memory to(layout, engine, packed);
  dnnl::stream stream(engine);
  dnnl::reorder(from, to).execute(stream, from, to);
  stream.wait();
}

std::unique_ptr<Multiplier> create_onednn_multiplier() { return std::make_unique<OnednnMultiplier>(); }

}  // namespace mutoscope
