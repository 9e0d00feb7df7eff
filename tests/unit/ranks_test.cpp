#include "ranks/share.h"
#include "support.h"

namespace mutoscope {
namespace {

TEST(Shares, ChannelsAreCoveredOnceAndEvenly) {
  for (const int64_t whole : {16, 72, 97, 768, 1536, 8960, 13824}) {
    for (int ranks = 1; ranks <= 16; ++ranks) {
      int64_t covered = 0;
      for (int rank = 0; rank < ranks; ++rank) {
        const Share share = channel_share(whole, rank, ranks);
        ASSERT_EQ(std::exchange(covered, share.stop()), share.start);
        ASSERT_GT(share.count, 0);
        ASSERT_LE(share.count, ceil_div(whole, ranks) * 17 / 16) << whole << " on " << ranks;
      }
      ASSERT_EQ(covered, whole);
    }
  }
}

TEST(Shares, ARankHoldsJustTheKeyHeadsThatItsQueriesUse) {
  for (int64_t keys = 1; keys <= 12; ++keys) {
    for (int64_t group = 1; group <= 6; ++group) {
      for (int ranks = 1; ranks <= keys * group; ++ranks) {
        int64_t covered = 0;
        for (int rank = 0; rank < ranks; ++rank) {
          const HeadShare share = head_share(keys * group, keys, rank, ranks);
          ASSERT_EQ(std::exchange(covered, share.queries.stop()), share.queries.start);
          ASSERT_GT(share.queries.count, 0);
          ASSERT_EQ(share.queries.count, share.group() * share.keys.count);
          for (int64_t head = 0; head < share.queries.count; ++head)
            ASSERT_EQ(share.keys.start + head / share.group(), (share.queries.start + head) / group);
        }
        ASSERT_EQ(covered, keys * group);
      }
    }
  }
}

TEST(Shares, WhatCanNotGoRoundIsHeldWhole) {
  EXPECT_TRUE(head_share(2, 1, 2, 3).queries.is_whole());
  EXPECT_TRUE(channel_share(3, 3, 4).is_whole());
}

}  // namespace
}  // namespace mutoscope
