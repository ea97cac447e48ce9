/* The vote of `shrink`, as src/fault/paxos.cpp has it, for the model checker Spin. No two ranks may decide differently.
 *
 * A rank publishes its state whenever that changes. At each step, a rank sees any one of each other rank's states so far,
 * which covers delays, relays, partitions and frozen ranks. Any rank may propose at any time, and each proposal has a value
 * of its own. A rank may die. Whoever knows that has seen all its states but perhaps the last, as `ControlPlane` promises.
 *
 * RANKS, BALLOTS and DEATHS bound the search. PLANTED names a bug that it must find. */

#define NO_REPEAT 1     /* A vote counts the first time that it is heard. */
#define EARLY_DEATH 2   /* A death overtakes the messages of the dead. */
#define DEAF_TO_DEAD 3  /* A proposer ignores what the dead have accepted. */
#define BOTH_HALVES 4   /* Either half of a tie goes on. */

#define MOST_STATES (4 * BALLOTS + 2)

typedef Vote {
  byte promised;  /* A ballot is round * RANKS + proposer, or 0. */
  byte accepted;
  byte value;
  bool is_unrepeated;
  bool is_final
}

typedef Rank {
  Vote said[MOST_STATES];
  byte latest;
  bool is_dead
}

Rank ranks[RANKS];
byte ballots, deaths, decision;
byte heard[RANKS];  /* What the rank that is taking a step sees of each. */
bool knows_dead[RANKS];
byte next;
hidden byte i, highest, best, lowest, chosen, from;
hidden short lead;

#define OWN ranks[me].said[ranks[me].latest]
#define VOTE(r) ranks[r].said[heard[r]]
#define IS_PROPOSER (OWN.promised != 0 && OWN.promised % RANKS == me)

/* Starts a new state of this rank's, as a copy of the last. */
inline publish() {
  from = ranks[me].latest;
  ranks[me].latest++;
  OWN.promised = ranks[me].said[from].promised;
  OWN.accepted = ranks[me].said[from].accepted;
  OWN.value = ranks[me].said[from].value
}

inline promise() {
  publish();
  OWN.promised = highest;
  OWN.is_unrepeated = PLANTED != NO_REPEAT
}

inline take_value() {
  publish();
  OWN.accepted = OWN.promised;
  OWN.value = chosen;
  OWN.is_unrepeated = PLANTED != NO_REPEAT
}

inline decide() {
  assert(decision == 0 || decision == chosen);
  decision = chosen;
  publish();
  OWN.value = chosen;
  OWN.is_final = true
}

/* Finds the result, the highest promise, the rank with the highest accepted ballot, and this rank's lead in the count. */
inline survey() {
  chosen = 0; highest = 0; best = me; lead = 0; lowest = 2;
  for (i : 0 .. RANKS - 1) {
    chosen = (VOTE(i).is_final -> VOTE(i).value : chosen);
    highest = (VOTE(i).promised > highest -> VOTE(i).promised : highest);
    best = (VOTE(i).accepted > VOTE(best).accepted && !(PLANTED == DEAF_TO_DEAD && knows_dead[i]) -> i : best);
    if
    :: knows_dead[i]
    :: else ->
       from = !VOTE(i).is_unrepeated && (OWN.accepted == OWN.promised -> VOTE(i).accepted : VOTE(i).promised) == OWN.promised;
       lead = lead + 2 * from - 1;
       lowest = (lowest == 2 -> from : lowest)
    fi
  }
}

#define IS_QUORUM (lead > 0 || (lead == 0 && (lowest == 1 || PLANTED == BOTH_HALVES)))

/* One call of `MembershipPaxos::step`. It is in a d_step, which takes the first option that can run. */
inline step(proposes) {
  survey();
  if
  :: OWN.is_unrepeated -> publish()
  :: chosen != 0 -> decide()
  :: highest > OWN.promised -> promise()
  :: VOTE(best).accepted == OWN.promised && OWN.accepted != OWN.promised -> chosen = VOTE(best).value; take_value()
  :: IS_PROPOSER && IS_QUORUM && OWN.accepted == OWN.promised -> chosen = OWN.value; decide()
  :: IS_PROPOSER && IS_QUORUM -> chosen = (VOTE(best).accepted != 0 -> VOTE(best).value : OWN.promised); take_value()
  :: proposes && !IS_PROPOSER -> ballots++; highest = (OWN.promised / RANKS + 1) * RANKS + me; promise()
  :: else
  fi;
  for (i : 0 .. RANKS - 1) { heard[i] = 0; knows_dead[i] = false };
  next = 0
}

/* Chooses what this rank sees of every other. */
inline look() {
  do
  :: next == me -> heard[me] = ranks[me].latest; next++
  :: next == RANKS -> break
  :: else ->
     if
     :: heard[next] < ranks[next].latest -> heard[next]++
     :: ranks[next].is_dead && (PLANTED == EARLY_DEATH || heard[next] + 1 >= ranks[next].latest) -> knows_dead[next] = true; next++
     :: next++
     fi
  od
}

active [RANKS] proctype member() {
  byte me = _pid;
  do
  :: atomic {
       !OWN.is_final && !ranks[me].is_dead;
       look(); skip;
       if
       :: d_step { step(false) }
       :: d_step { ballots < BALLOTS; step(true) }
       fi
     }
  :: d_step { deaths < DEATHS && !ranks[me].is_dead; deaths++; ranks[me].is_dead = true }
  od
}
