#include "ranks/ranks.h"

#include <algorithm>
#include <array>

#include "core/text.h"
#include "mutoscope/error.h"
#include "platform/module.h"

namespace mutoscope {
namespace {

// Takes a GPU's tensors through a group on the host.
class ThroughHost final : public Group {
 public:
  ThroughHost(std::shared_ptr<Group> host, Backend& backend)
      : Group(host->rank(), host->size()), host_(std::move(host)), backend_(backend) {}

  void sum(const Tensor& x) override { pass(x, &Group::sum); }
  void broadcast(const Tensor& x) override { pass(x, &Group::broadcast); }

  void all_to_all(const Tensor& x, const Tensor& y) override {
    const Tensor received = Tensor::empty(y.shape(), y.dtype());
    host_->all_to_all(backend_.to_host(x), received);
    backend_.copy(backend_.to_device(received), y);
  }

 private:
  void pass(const Tensor& x, void (Group::*exchange)(const Tensor&)) {
    const Tensor values = backend_.to_host(x);
    (*host_.*exchange)(values);
    backend_.copy(backend_.to_device(values), x);
  }

  std::shared_ptr<Group> host_;
  Backend& backend_;
};

// Giving up a job aborts NCCL's communicator, so the next job makes another.
class ThroughNccl final : public Group {
 public:
  ThroughNccl(NcclFactory* factory, std::shared_ptr<Group> host, Gpu gpu, World& world)
      : Group(host->rank(), host->size()),
        factory_(factory),
        host_(std::move(host)),
        gpu_(std::move(gpu)),
        world_(world) {
    connect();
  }

  void sum(const Tensor& x) override { connected().sum(x); }
  void broadcast(const Tensor& x) override { connected().broadcast(x); }
  void all_to_all(const Tensor& x, const Tensor& y) override { connected().all_to_all(x, y); }

 private:
  void connect() {
    group_.reset(factory_(*host_, gpu_, world_));
    aborted_by_ = world_.exchange_stop();
  }

  Group& connected() {
    if (aborted_by_ != world_.exchange_stop()) connect();
    return *group_;
  }

  NcclFactory* factory_;
  std::shared_ptr<Group> host_;
  Gpu gpu_;
  World& world_;
  std::unique_ptr<Group> group_;
  std::stop_token aborted_by_;
};

// The result is null on all ranks if any of them lacks NCCL.
NcclFactory* find_nccl(Group& everyone, Backend& backend) {
  NcclFactory* factory = nullptr;
  std::string cause = "another rank's can't be loaded";
  try {
    factory = load_function<NcclFactory>("nccl", "mutoscope_create_nccl_group");
  } catch (const InputError& error) {
    cause = error.what();
  }
  const Tensor without = Tensor::from(std::array{factory == nullptr ? 1.0F : 0.0F}, {1});
  everyone.sum(without);
  if (factory != nullptr && without.floats()[0] == 0) return factory;
  backend.note(concat("the GPUs exchange through the host, which is slow, for want of NCCL: ", cause));
  return nullptr;
}

// What each rank sends, and receives, when a sum goes round a ring.
double traffic_of(int64_t bytes, const Group& group) {
  return 2.0 * static_cast<double>(bytes) * (group.size() - 1) / group.size();
}

}  // namespace

Ranks::Ranks(int rank, int count, Split split) : everyone_(std::make_shared<Group>(rank, count)) {
  const int shards = split.shards(count);
  shards_ = std::make_shared<Group>(rank % shards, shards);
  sequence_ = std::make_shared<Group>(rank / shards % split.sequence, split.sequence);
  passes_ = std::make_shared<Group>(rank / (shards * split.sequence), split.teams);
}

// The ranks that exchange the most are consecutive, so a launcher puts them on one machine.
Ranks::Ranks(World& world, Backend& backend, Split split) : everyone_(world.everyone()) {
  const int shards = split.shards(count());
  const int team_size = shards * split.sequence;
  shards_ = world.split(rank() / shards);
  sequence_ = world.split(rank() / team_size * shards + rank() % shards);
  passes_ = world.split(rank() % team_size);
  if (backend.place() == Place::host) return;
  const Gpu gpu = backend.gpu();
  if (const int sharing = world.count_on_this_machine(gpu.address.value_or(0)); gpu.address && sharing > 1) {
    throw InputError(concat(sharing, " ranks would share one GPU. Start at most one rank for each GPU of a machine, ",
                            "or use --backend cpu"));
  }
  if (team_size == 1) return;
  NcclFactory* factory = gpu.select ? find_nccl(*everyone_, backend) : nullptr;
  const auto on_gpus = [&](const std::shared_ptr<Group>& host) -> std::shared_ptr<Group> {
    if (host->size() == 1) return host;
    if (factory == nullptr) return std::make_shared<ThroughHost>(host, backend);
    return std::make_shared<ThroughNccl>(factory, host, gpu, world);
  };
  shards_ = on_gpus(shards_);
  sequence_ = on_gpus(sequence_);
}

void Ranks::sum_over_shards(Ops& ops, const Tensor& x) const {
  if (shards() > 1 && x.count() > 0) ops.exchange(traffic_of(x.bytes(), *shards_), [&] { shards_->sum(x); });
}

Tensor Ranks::all_to_all_over_sequence(Ops& ops, const Tensor& x) const {
  if (sequence_->size() == 1 || x.count() == 0) return x;
  Tensor y = ops.empty(x.shape(), x.dtype());
  ops.exchange(traffic_of(x.bytes(), *sequence_) / 2, [&] { sequence_->all_to_all(x, y); });
  return y;
}

void Ranks::sum_over_passes(Ops& ops, std::span<const Tensor> parts) const {
  int64_t total = 0;
  for (const Tensor& part : parts) total += part.count();
  if (teams() == 1 || total == 0) return;
  ops.exchange(traffic_of(total * size_of(DType::f32), *passes_), [&] {
    if (!ops.backend().computes()) return;
    const Tensor all = Tensor::empty({total});
    for (auto next = all.floats().begin(); const Tensor& part : parts)
      next = std::ranges::copy(part.floats(), next).out;
    passes_->sum(all);
    for (auto next = all.floats().begin(); const Tensor& part : parts)
      next = std::ranges::copy_n(next, part.count(), part.floats().begin()).in;
  });
}

}  // namespace mutoscope
