#pragma once

#include <optional>

#include "capture/ptrace/injector.h"
#include "capture/ptrace/rescue.h"
#include "capture/ptrace/thread.h"
#include "capture/ptrace/waiter.h"

namespace hwtrace::capture {

// What the ptrace sources honour.
Capabilities tracer_capabilities();

// Follows a command or a running process, with its threads and children, through ptrace. By itself
// it steps each instruction; a subclass supplies Runners.
class Tracer : public Source {
 public:
  // `slowdown` tells readers why times are longer than in an untraced run.
  Tracer(Recorder& recorder, std::string slowdown);
  // A subclass calls release_all() in its own destructor.
  ~Tracer() override;

  void start() override;
  bool poll(std::chrono::milliseconds timeout) override;
  void flush() override;
  void stop() override;

  // In place of start(), again and again: follows a seized and stopped copy of one process.
  void follow_copy(pid_t pid);
  // After each stop(): gives that process what its next copy needs to start warm.
  void prepare_copies(Injector& original);

  // From any thread: makes the thread stop soon, and so leave its Runner.
  void request_stop_of(pid_t tid);

 protected:
  Recorder& recorder() const { return recorder_; }
  void release_all() noexcept;
  virtual pt::UnitConfig unit_config() const;
  // How often Runners are asked whether they want a stop, while some thread is translated.
  virtual std::chrono::milliseconds translated_review_period() const { return usual_review_period; }

  static constexpr std::chrono::milliseconds usual_review_period{20};

 private:
  virtual std::unique_ptr<Runner> make_runner(Thread& /*thread*/) { return nullptr; }
  virtual void share_with(Process& /*copied*/, Injector& /*original*/) {}
  virtual Rescue rescue() const { return {}; }
  // Throws if attaching could harm the process.
  virtual void check_attach(pid_t /*pid*/) const {}

  // Threads come and go: tracer.cpp.
  void launch();
  void attach(pid_t pid);
  std::vector<pid_t> seize_target();
  void begin_recording();
  Thread& add_thread(const sideband::Task& task, std::shared_ptr<Process> process);
  void join(Thread& thread, std::shared_ptr<Process> process);
  void update_name(Thread& thread, bool exec = false);
  void on_clone(Thread& parent);
  void on_exec(pid_t pid);
  void on_exit(Thread& thread, int status);
  void on_death(pid_t tid, int status);
  void end_trace(Thread& thread);
  void release_process(const Thread& thread, const std::string& reason);
  void release(Thread& thread);
  void hold(Thread& thread, pid_t process, std::function<void()> then);
  void note(const Thread& thread, sideband::Note note);

  // Stops: tracer_stops.cpp.
  void wait_once();
  void send_stop_requests();
  void review();
  void review_names();
  void handle(pid_t tid, int status);
  void on_stop(Thread& thread, int status);
  void on_syscall_stop(Thread& thread);
  void on_event_stop(Thread& thread, int signal);
  void on_signal(Thread& thread, int signal);
  Registers own_state(Thread& thread, bool trapped = false);
  void proceed(Thread& thread, Registers registers);
  bool try_runner(Thread& thread, Registers& registers);
  void begin_syscall(Thread& thread, const Registers& registers,
                     const std::function<void()>& go_on);
  void end_holds();

  Recorder& recorder_;
  std::string slowdown_;
  std::unique_ptr<Waiter> waiter_;
  std::map<pid_t, std::unique_ptr<Thread>> threads_;
  std::map<pid_t, int> early_stops_;  // of children that their parents have yet to report
  std::vector<pid_t> held_;
  std::mutex requests_mutex_;
  std::vector<pid_t> stop_requests_;
  std::chrono::steady_clock::time_point next_review_;
  std::chrono::steady_clock::time_point next_name_review_;
  std::shared_ptr<Process> copied_;
  pid_t target_ = -1;
  bool launched_ = false;
  bool target_ended_ = false;
  bool stopping_ = false;
};

}  // namespace hwtrace::capture
