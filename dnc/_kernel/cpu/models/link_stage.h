// The DNC's `follow_links` as a call of its own, for a variant that XLA runs the rest of.
//
// Each four rows of a link are copied into the layout of link.h, taken through its functions, and
// copied back. So a link's result may lie where its argument did.
#pragma once

#include "../support/boundary.h"
#include "link.h"

namespace dnc {

// The stage for one sequence, whose arrays are in JAX's layout.
class LinkStage {
 public:
  struct Arguments {
    float *link, *precedence, *writes, *reads;
  };
  struct Results {
    float *link, *forward, *backward;
  };

  LinkStage(Index slots, Index heads, Arena& scratch) : s_(slots, 0), heads_(heads) {
    for (Rows* rows : {&precedence_, &writes_, &d_precedence_, &d_writes_})
      *rows = scratch.rows(1, slots);
    for (Rows* rows : {&reads_, &forward_, &backward_, &d_reads_})
      *rows = scratch.rows(heads, slots);
    by_row_ = scratch.rows(heads + 1, slots);
    // With a stride of 0, the same four rows stand for those from any `i`.
    for (Rows* rows : {&before_, &after_, &d_link_}) *rows = {scratch.rows(4, slots).data, 0};
  }

  DNC_FLAT void forward(Arguments given, Results made) const {
    const Shape s = s_;
    load(given);
    forward_.zero(heads_), backward_.zero(heads_);
    for (Index i = 0; i < s.slots; i += 4) {
      load_four(after_, given.link, i);
      follow_link(s, heads_, i, after_, {precedence_, writes_}, after_,
                  {reads_, forward_, backward_});
      store_four(made.link, after_, i);
    }
    store(made.forward, forward_, heads_), store(made.backward, backward_, heads_);
  }

  // The new link is made again, which costs less than having kept it.
  DNC_FLAT void backward(Arguments given, Results d_made, Arguments d_given) const {
    const Shape s = s_;
    const LinkTrail trail{before_, {{precedence_, writes_}}, 1};
    const LinkGradient d{
        {d_reads_, forward_, backward_}, {d_precedence_, d_writes_}, by_row_, before_, after_};
    load(given);
    load(forward_, d_made.forward, heads_), load(backward_, d_made.backward, heads_);
    d_precedence_.zero(), d_writes_.zero(), d_reads_.zero(heads_);
    for (Index i = 0; i < s.slots; i += 4) {
      load_four(before_, given.link, i), load_four(d_link_, d_made.link, i);
      if (!kRemakesLinks) trail.replay<1>(s, i, after_);
      follow_link_backward<1>(s, heads_, i, trail, reads_, d_link_, d);
      store_four(d_given.link, d_link_, i);
    }
    d.add_rows(s, heads_);
    store(d_given.precedence, d_precedence_, 1), store(d_given.writes, d_writes_, 1);
    store(d_given.reads, d_reads_, heads_);
  }

 private:
  void load(Arguments given) const {
    load(precedence_, given.precedence, 1), load(writes_, given.writes, 1);
    load(reads_, given.reads, heads_);
  }

  void load(Rows to, const float* from, Index rows) const {
    for (Index h = 0; h < rows; ++h) copy_padded(to.from(h), from + h * s_.slots, s_.slots);
  }

  void store(float* to, Rows from, Index rows) const {
    for (Index h = 0; h < rows; ++h) copy(to + h * s_.slots, from[h], s_.slots);
  }

  DNC_INLINE void load_four(Rows to, const float* link, Index i) const {
    const Index slots = s_.slots;
    for (Index r = 0; r < 4; ++r)
      for_parts(slots, [=](Part p) {
        to.lanes()[p.at / kLanes * 4 + r] = i + r < slots ? p.load(link + (i + r) * slots) : Vec{};
      });
  }

  DNC_INLINE void store_four(float* link, Rows from, Index i) const {
    const Index slots = s_.slots;
    for (Index r = 0; r < 4 && i + r < slots; ++r)
      for_parts(slots, [=](Part p) {
        p.store(link + (i + r) * slots, from.lanes()[p.at / kLanes * 4 + r]);
      });
  }

  Shape s_;
  Index heads_;
  Rows precedence_, writes_, reads_, forward_, backward_, before_, after_;
  Rows d_precedence_, d_writes_, d_reads_, by_row_, d_link_;
};

// A call's batch, whose sizes are those of its read weights: [batch, heads, slots].
class LinkCall {
 public:
  explicit LinkCall(const Floats& reads) {
    require(reads.dimensions().size() == 3 && reads.element_count(), "bad read weights");
    batch_ = reads.dimensions()[0], heads_ = reads.dimensions()[1], slots_ = reads.dimensions()[2];
  }

  // Each of these checks an array, and returns a row for each sequence.
  Rows link(const Floats& array) const { return rows(array, slots_ * slots_); }
  Rows one_head(const Floats& array) const { return rows(array, slots_); }
  Rows all_heads(const Floats& array) const { return rows(array, heads_ * slots_); }

  // Calls `visit` with a stage and the number of each sequence.
  template <class Visit>
  void each_sequence(ffi::ThreadPool pool, int64_t threads, Visit visit) const {
    require(threads >= 1 && threads <= 1 << 16, "a size is out of range");
    Arena counted;
    LinkStage(slots_, heads_, counted);
    const Scratch scratch(counted.used() * threads);
    const FlushDenormals flush;
    const Team team;
    recruit(team, pool, threads);
    team.each(batch_, [&](Index sequence, Index member) {
      Arena own(scratch.data + member * counted.used());
      visit(LinkStage(slots_, heads_, own), sequence);
    });
  }

 private:
  Rows rows(const Floats& array, Index each) const {
    return {checked(array, double(batch_) * each, "an array of the links"), each};
  }

  Index batch_, heads_, slots_;
};

inline ffi::Error follow_links(ffi::ThreadPool pool, int64_t threads, Floats link,
                               Floats precedence, Floats writes, Floats reads,
                               ffi::Result<Floats> new_link, ffi::Result<Floats> forward,
                               ffi::Result<Floats> backward) {
  return guarded([&] {
    const LinkCall call(reads);
    const Rows given[] = {call.link(link), call.one_head(precedence), call.one_head(writes),
                          call.all_heads(reads)};
    const Rows made[] = {call.link(*new_link), call.all_heads(*forward), call.all_heads(*backward)};
    call.each_sequence(pool, threads, [&](const LinkStage& stage, Index s) {
      stage.forward({given[0][s], given[1][s], given[2][s], given[3][s]},
                    {made[0][s], made[1][s], made[2][s]});
    });
  });
}

inline ffi::Error follow_links_backward(ffi::ThreadPool pool, int64_t threads, Floats link,
                                        Floats precedence, Floats writes, Floats reads,
                                        Floats d_new_link, Floats d_forward, Floats d_backward,
                                        ffi::Result<Floats> d_link,
                                        ffi::Result<Floats> d_precedence,
                                        ffi::Result<Floats> d_writes, ffi::Result<Floats> d_reads) {
  return guarded([&] {
    const LinkCall call(reads);
    const Rows given[] = {call.link(link), call.one_head(precedence), call.one_head(writes),
                          call.all_heads(reads)};
    const Rows d_made[] = {call.link(d_new_link), call.all_heads(d_forward),
                           call.all_heads(d_backward)};
    const Rows d_given[] = {call.link(*d_link), call.one_head(*d_precedence),
                            call.one_head(*d_writes), call.all_heads(*d_reads)};
    call.each_sequence(pool, threads, [&](const LinkStage& stage, Index s) {
      stage.backward({given[0][s], given[1][s], given[2][s], given[3][s]},
                     {d_made[0][s], d_made[1][s], d_made[2][s]},
                     {d_given[0][s], d_given[1][s], d_given[2][s], d_given[3][s]});
    });
  });
}

inline auto link_binding() {
  return ffi::Ffi::Bind()
      .Ctx<ffi::ThreadPool>()
      .Attr<int64_t>("threads")
      .Arg<Floats>()
      .Arg<Floats>()
      .Arg<Floats>()
      .Arg<Floats>();
}

}  // namespace dnc
