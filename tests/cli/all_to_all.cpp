// A program for mpirun, which checks an all-to-all on the back end that its argument names.

#include <algorithm>
#include <iostream>

#include "backends/select.h"
#include "mutoscope/error.h"
#include "ranks/ranks.h"
#include "ranks/world.h"

namespace {

using namespace mutoscope;

float value_at(int sender, int receiver, int64_t index) {
  return static_cast<float>((index % 4099 * 8 + sender) * 8 + receiver);
}

void check_exchange(Ops& ops, const Ranks& ranks, int64_t length) {
  const Tensor sent = Tensor::empty({ranks.count(), length});
  for (int to = 0; to < ranks.count(); ++to)
    std::ranges::generate(sent[to].floats(), [&, i = int64_t{0}]() mutable { return value_at(ranks.rank(), to, i++); });
  const Tensor received = ops.download(ranks.all_to_all_over_sequence(ops, ops.upload(sent)));
  for (int from = 0; from < ranks.count(); ++from) {
    const Tensor share = received[from];
    for (int64_t i = 0; const float value : share.floats()) {
      if (value != value_at(from, ranks.rank(), i++)) throw RunError("a wrong value has arrived");
    }
  }
}

// The last rank fails while the others wait for it in an exchange.
void give_up_a_job(World& world, Ops& ops, const Ranks& ranks) try {
  const auto work = [&](const std::stop_token&) {
    if (ranks.rank() + 1 == ranks.count()) throw RunError("a planned failure");
    check_exchange(ops, ranks, 5);
  };
  world.run_job(work, {});
} catch (const RunError& error) {
  std::cout << error.what() << '\n';
}

}  // namespace

int main(int /*argc*/, char** argv) try {
  const std::unique_ptr<World> world = World::join({});
  Ops ops = create_ops(argv[1], "f32", 1, world->local_rank());
  const Ranks ranks(*world, ops.backend(), {.sequence = world->everyone()->size()});
  if (ops.backend().place() == Place::host) give_up_a_job(*world, ops, ranks);
  // The last is more than MPI is given at once.
  for (const int64_t length : {1, 7, 1'000'003}) check_exchange(ops, ranks, length);
  wait_for_all(ranks.everyone());
  if (ranks.leads()) std::cout << "all arrived\n";
  return world->conclude({}).status;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
