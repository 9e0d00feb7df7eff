#include "ranks/mpi/channel.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <thread>

#include "core/stop.h"
#include "core/text.h"
#include "mutoscope/error.h"
#include "platform/machine.h"

namespace mutoscope::mpi {
namespace {

// MPI counts in ints, and takes as much memory again for a sum.
constexpr int64_t kMostBytesAtOnce = int64_t{8} << 20;

void in_parts(const Tensor& x, const std::function<void(std::byte* part, int bytes)>& body) {
  std::byte* data = x.reshape({x.count()}).data();
  for (int64_t done = 0; done < x.bytes(); done += kMostBytesAtOnce)
    body(data + done, static_cast<int>(std::min(kMostBytesAtOnce, x.bytes() - done)));
}

}  // namespace

void check(int status) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> words{};
  int length = 0;
  MPI_Error_string(status, words.data(), &length);
  throw RunError(concat("the ranks can't reach each other: ", words.data()));
}

Channel::Channel(std::stop_token stop) : stop_(std::move(stop)) {
  int level = 0;
  if (MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level) != MPI_SUCCESS || level < MPI_THREAD_SERIALIZED)
    throw InputError("it can't start with threads");
  check(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN));
}

void Channel::call(const std::function<int()>& function) {
  const std::scoped_lock lock(mutex_);
  check(function());
}

void Channel::start(const Tensor& memory, const Operation& operation) {
  throw_if_stopped(stop_);
  Pending& pending = pending_.emplace_back(memory);
  call([&] { return operation(&pending.request); });
}

void Channel::complete(const Tensor& memory, const Operation& operation) {
  start(memory, operation);
  complete_the_last();
}

void Channel::complete_the_rest() {
  while (!pending_.empty()) complete_the_last();
}

void Channel::complete_the_last() {
  // Data moves only while MPI is called. A longer wait is for a rank that is busy, and that may need this core.
  constexpr double kEagerSeconds = 0.02;
  const Stopwatch waited;
  for (int done = 0;;) {
    call([&] { return MPI_Test(&pending_.back().request, &done, MPI_STATUS_IGNORE); });
    if (done != 0) break;
    throw_if_stopped(stop_);
    waited.seconds() < kEagerSeconds ? std::this_thread::yield()
                                     : std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
  pending_.pop_back();
}

std::shared_ptr<MpiGroup> MpiGroup::of(Channel& channel, MPI_Comm communicator) {
  int rank = 0;
  int size = 0;
  channel.call([&] { return MPI_Comm_rank(communicator, &rank); });
  channel.call([&] { return MPI_Comm_size(communicator, &size); });
  return std::make_shared<MpiGroup>(channel, communicator, rank, size);
}

void MpiGroup::sum(const Tensor& x) { exchange(x, Collective::sum_floats); }

void MpiGroup::broadcast(const Tensor& x) {
  if (rank() != 0) std::fill_n(x.reshape({x.count()}).data(), x.bytes(), std::byte());
  exchange(x, Collective::join_bits);
}

// Each round takes the next stretch of every rank's share, so that MPI's counts and its own buffers stay small.
void MpiGroup::all_to_all(const Tensor& x, const Tensor& y) {
  const int64_t share = x.bytes() / size();
  const int64_t most = kMostBytesAtOnce / size();
  for (int64_t done = 0; done < share; done += most) {
    const int64_t bytes = std::min(most, share - done);
    const Tensor round = Tensor::empty({size(), bytes}, DType::u8);
    for (int i = 0; i < size(); ++i) std::memcpy(round.row(i), x.data() + i * share + done, bytes);
    exchange(round, Collective::all_to_all);
    for (int i = 0; i < size(); ++i) std::memcpy(y.data() + i * share + done, round.row(i), bytes);
  }
}

void MpiGroup::exchange(const Tensor& x, Collective collective) {
  in_parts(x, [&](std::byte* part, int bytes) {
    channel_.complete(
        x, [&](MPI_Request* request) { return start(part, {last_.number + 1, bytes, collective}, request); });
  });
}

int MpiGroup::start(std::byte* data, const Exchange& exchange, MPI_Request* request) {
  last_ = exchange;
  if (exchange.collective == Collective::sum_floats)
    return MPI_Iallreduce(MPI_IN_PLACE, data, exchange.bytes / 4, MPI_FLOAT, MPI_SUM, communicator_, request);
  if (exchange.collective == Collective::join_bits)
    return MPI_Iallreduce(MPI_IN_PLACE, data, exchange.bytes, MPI_BYTE, MPI_BOR, communicator_, request);
  return MPI_Ialltoall(MPI_IN_PLACE, 0, MPI_BYTE, data, exchange.bytes / size(), MPI_BYTE, communicator_, request);
}

void MpiGroup::catch_up() {
  // The exchange is coded as one number, so that the largest is the latest.
  constexpr int64_t kSizes = kMostBytesAtOnce + 1;
  constexpr int64_t kCollectives = 3;
  int64_t code = (last_.number * kSizes + last_.bytes) * kCollectives + static_cast<int64_t>(last_.collective);
  const Tensor codes = Tensor::empty({1}, DType::i64);
  std::memcpy(codes.data(), &code, sizeof code);
  channel_.complete(codes, [&](MPI_Request* request) {
    return MPI_Iallreduce(MPI_IN_PLACE, codes.data(), 1, MPI_INT64_T, MPI_MAX, aside_->communicator_, request);
  });
  std::memcpy(&code, codes.data(), sizeof code);
  const Exchange latest{code / kCollectives / kSizes, static_cast<int>(code / kCollectives % kSizes),
                        static_cast<Collective>(code % kCollectives)};
  if (latest.number == last_.number) return;
  const Tensor zeros = Tensor::zeros({ceil_div(latest.bytes, 4)});
  channel_.start(zeros, [&](MPI_Request* request) { return start(zeros.data(), latest, request); });
}

std::shared_ptr<MpiGroup> MpiGroup::split(int number) {
  return derive([&](MPI_Comm* part) { return MPI_Comm_split(communicator_, number, rank(), part); });
}

std::shared_ptr<MpiGroup> MpiGroup::on_this_machine() {
  return derive([&](MPI_Comm* part) {
    return MPI_Comm_split_type(communicator_, MPI_COMM_TYPE_SHARED, rank(), MPI_INFO_NULL, part);
  });
}

// Splitting can only block, so first all must be seen to be coming.
std::shared_ptr<MpiGroup> MpiGroup::derive(const std::function<int(MPI_Comm*)>& make) {
  wait_for_all(*this);
  MPI_Comm part = MPI_COMM_NULL;
  channel_.call([&] { return make(&part); });
  return of(channel_, part);
}

}  // namespace mutoscope::mpi
