#pragma once

#include <gtest/gtest.h>

#include "support/workspace.h"

namespace hwtrace::test {

// For a test of each trace in `pt_corpus_names()`.
class PtCorpusTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { SKIP_WITHOUT_CORPUS(); }

  static std::filesystem::path file(const char* name) {
    return corpus_dir() / "pt" / GetParam() / name;
  }
};

inline auto pt_corpus_names() { return testing::Values("unzip", "mruby", "kernel-icelake"); }

}  // namespace hwtrace::test
