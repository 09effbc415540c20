#include <fmt/core.h>

#include "soft/harness.h"

namespace hwtrace::test {
namespace {

class RealPrograms : public TracingTest {
 protected:
  enum class Jit { no, yes };

  void expect_unchanged(const std::string& command, Jit jit = Jit::no) const {
    const Outcome untraced = workspace_.run(command);
    ASSERT_NE(untraced.out, "") << untraced.err;
    const Outcome traced = workspace_.run("hwtrace record --source soft -- " + command);
    EXPECT_EQ(traced.out, untraced.out);
    EXPECT_EQ(traced.status, untraced.status) << traced.err;
    EXPECT_EQ(traced.err.find("untraced"), std::string::npos) << traced.err;
    expect_decodes(jit);
  }

  void expect_decodes(Jit jit) const {
    const Outcome decoded = workspace_.run("hwtrace coverage --strict");
    EXPECT_EQ(decoded.status, 0) << decoded.err;
    if (jit == Jit::yes) return;
    EXPECT_EQ(workspace_.output_of("perf script -i hwtrace.data --itrace=e 2>&1 | head"), "");
  }
};

using FullRealPrograms = RealPrograms;

TEST_F(RealPrograms, BashPipeline) {
  expect_unchanged(
      "bash -c 'for i in 1 2; do seq $i 50 | grep 4 | (tr 4 x; echo $i); done; exit 5'");
}

TEST_F(FullRealPrograms, Gcc) {
  workspace_.write("hello.c", "#include <stdio.h>\nint main(void) { return puts(\"hi\"); }\n");
  expect_unchanged("sh -c 'gcc -O2 hello.c -o hello && cksum hello'");
}

TEST_F(FullRealPrograms, PythonWithThreads) {
  workspace_.write("threads.py", R"(
import concurrent.futures, hashlib
def work(n): return hashlib.sha1(str(sum(i * n for i in range(50000))).encode() * 999).hexdigest()
with concurrent.futures.ThreadPoolExecutor(4) as pool: print(list(pool.map(work, range(8))))
)");
  expect_unchanged("/usr/bin/python3 threads.py");
}

TEST_F(FullRealPrograms, Node) {
  workspace_.write("hot.js", R"(
const step = (x, i) => (x + i * i) % 1000003;
let sum = 0;
for (let i = 0; i < 2e7; i++) sum = step(sum, i);
for (let i = 0; i < 1e5; i++) sum += /a+b/.test(step(i + 0.5, 1) + 'aab');
console.log(sum);
)");
  expect_unchanged("node hot.js", Jit::yes);
}

TEST_F(FullRealPrograms, Java) {
  workspace_.write("Hot.java", R"(
public class Hot {
  static int length(String text) {
    try { return text.length(); } catch (NullPointerException e) { return 7; }
  }
  public static void main(String[] arguments) {
    long sum = java.util.stream.LongStream.range(0, 20_000_000).parallel()
        .map(i -> length(i % 1_000_000 == 0 ? null : "abc") + i % 3).sum();
    System.gc();
    System.out.println(sum);
  }
})");
  workspace_.output_of("javac Hot.java");
  expect_unchanged("java Hot", Jit::yes);
}

TEST_F(FullRealPrograms, Rust) {
  workspace_.write("main.rs", R"(
fn main() {
    let threads: Vec<_> = (0..4u64).map(|n| std::thread::spawn(move || {
        assert!(n != 2);
        (0..100000).map(|i| (i * n).to_string().len()).sum::<usize>()
    })).collect();
    for thread in threads { println!("{:?}", thread.join().ok()); }
})");
  workspace_.output_of("PATH=/usr/bin:/bin rustc -O main.rs");
  expect_unchanged("./main");
}

TEST_F(FullRealPrograms, Go) {
  workspace_.write("main.go", R"(
package main
import "fmt"
func depth(n int) int { if n == 0 { return 0 }; return depth(n-1) + 1 }
func main() {
	results := make(chan int)
	for i := 0; i < 4; i++ {
		go func() {
			sum, kept := depth(10000), map[int][]int{}
			defer func() { recover(); results <- sum }()
			for j := 0; j < 300000; j++ { kept[j%1000] = make([]int, 8); sum += j % 7 }
			var missing *int
			sum += *missing
		}()
	}
	fmt.Println(<-results + <-results + <-results + <-results)
})");
  workspace_.output_of("go build main.go");
  expect_unchanged("./main");
}

TEST_F(FullRealPrograms, ParallelSortAndXz) {
  workspace_.output_of("seq 300000 | rev > lines");
  expect_unchanged("sh -c 'LC_ALL=C sort --parallel=4 lines | cksum'");
  expect_unchanged("sh -c 'xz -T2 -1 --block-size=200k <lines | cksum'");
}

TEST_F(FullRealPrograms, ProgramsThatUsePtraceThemselves) {
  workspace_.write("leak.c", "int main(void) { return !__builtin_malloc(4); }");
  workspace_.output_of("cc -fsanitize=address leak.c -o leak");
  EXPECT_EQ(
      workspace_.run("hwtrace record --source soft -- ./leak 2>&1 | grep -c 'Direct leak'").out,
      "1\n");
  expect_decodes(Jit::no);
  workspace_.output_of("hwtrace record --source soft -- hwtrace record -o inner.data -- true");
  workspace_.output_of("hwtrace coverage --strict inner.data && hwtrace coverage --strict");
}

TEST_F(FullRealPrograms, Sqlite) {
  expect_unchanged(R"(sqlite3 :memory: 'create table t as select value * 7919 % 1009 as k
      from generate_series(1, 20000); select count(*) from t group by k % 5')");
}

TEST_F(FullRealPrograms, ServerUnderLoad) {
  const Outcome outcome = workspace_.run(R"(
    port=$(/usr/bin/python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])')
    redis-server --bind 127.0.0.1 --port $port --save '' --io-threads 2 >log &
    server=$!
    trap 'kill -9 $server 2>/dev/null' EXIT
    for _ in {1..500}; do redis-cli -p $port ping >/dev/null 2>&1 && break; sleep 0.05; done
    total=0
    for _ in 1 2; do
      (sleep 0.1; hwtrace record --source soft --pid $server --duration 500ms) &
      recorder=$!
      for _ in {1..500}; do
        redis-benchmark -p $port -c 8 -n 2000 -q incr counter >/dev/null
        ((total += 2000))
        kill -0 $recorder 2>/dev/null || break
      done
      wait $recorder || exit
    done
    [[ $(redis-cli -p $port get counter) = $total ]] && echo counted
    redis-cli -p $port shutdown nosave; wait $server; echo $?
    hwtrace flow --branches --fields symbol | grep -c '^incrCommand$' >/dev/null && echo traced)");
  EXPECT_EQ(outcome.out, "counted\n0\ntraced\n") << outcome.err;
  expect_decodes(Jit::no);
}

}  // namespace
}  // namespace hwtrace::test
