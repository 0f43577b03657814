"""English's closed word classes, and the few verbs that take their objects in a special way."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


ARTICLES = _words("a an the his her their my our your its another this these those")
DETERMINERS = ARTICLES | _words(
    "that some any each every both all more most other several few many much no same either "
    "one two three four five six seven eight nine ten eleven twelve"
)
SUBJECT_PRONOUNS = _words("he she they i we you someone somebody")
PRONOUNS = SUBJECT_PRONOUNS | _words(
    "it them him me us himself herself itself themselves myself something anything everything "
    "nothing ones others what which who whom whose"
)
PEOPLE = _words(
    "man woman person lady boy girl child kid guy men women people player coach instructor "
    "teacher student chef mechanic climber dancer partner wearer user worker robot nurse doctor"
)
SUBJECTS = SUBJECT_PRONOUNS | PEOPLE
BE = _words("is are was were am be been being")
AUXILIARIES = BE | _words("has have had does do did will would can could should may might must")
CONJUNCTIONS = _words(
    "and or but then while whilst as when where because so until if after before that"
)
PREPOSITIONS = _words(
    "about above across against along alongside among around at atop behind below beneath beside "
    "between beyond by down during for from in inside into near of off on onto out outside over "
    "past through throughout to toward towards under underneath up upon via with within without "
    "using like"
)
ADVERBS = _words(
    "again also already always still just now once twice here there together apart aside away "
    "forward forwards backward backwards upward upwards downward downwards sideways inward "
    "inwards outward outwards clockwise anticlockwise counterclockwise anti-clockwise "
    "counter-clockwise upright upside ahead further farther closer nearer higher faster harder "
    "too very not never neither nor instead ever well halfway"
)
NOUNS_IN_LY = _words("jelly belly assembly supply lily dolly family fly lolly chilly")

PARTICLES = _words("up down out off away back apart aside")
PARTICLES_OF_SOME_VERBS = {
    "on": _words("turn switch put try power screw"),
    "in": _words("plug breathe fill tuck hand push screw"),
    "over": _words("turn flip hand knock tip"),
}
"""After any other verb, these words begin a place: "puts in the sink"."""

ADDING_VERBS = {
    "in": _words("pour add stir mix whisk fold sprinkle"),
    "on": _words("pour sprinkle"),
}
"""In "stirs in the flour" these are particles too, unless one of `CONTAINERS` follows."""
CONTAINERS = _words(
    "pan saucepan pot wok skillet bowl cup mug glass jug jar bottle kettle plate dish tray box bag "
    "container tupperware sink bin colander sieve blender processor machine oven hob stove board "
    "table counter floor top circle direction motion half"
)

SEPARABLE_VERBS = {
    "on": _words("turn switch power"),
    "in": _words("plug"),
    "over": _words("turn flip"),
    "up": _words("pick lift hang turn roll fold zip hold tidy clean wipe sweep scoop"),
    "down": _words("put set lay place turn shut take"),
    "off": _words("turn switch take shut power"),
    "away": _words("put throw toss pack take"),
    "back": _words("put place set give"),
    "out": _words("take throw pull pour"),
}
"""Verbs that keep these particles even across a relative clause: "puts the box he holds down"."""

PREPOSITIONAL_VERBS = {
    "at": _words("look point stare glance gaze aim"),
    "for": _words("look search reach"),
    "in": _words("look"),
    "into": _words("look"),
    "on": _words("check press step tap knock click blow pull push hold"),
    "onto": _words("hold"),
    "through": _words("look flip"),
    "with": _words("play fiddle"),
}
"""Verbs whose object follows a preposition, which joins the label: "look at"."""

OBJECTLESS_VERBS = _words(
    "be walk go come stand sit look talk speak wait kneel crouch squat smile laugh jog stroll "
    "arrive stay pause gesture"
)
BODY_VERBS = _words(
    "jump run turn bend lean step move spin pivot stop dance land hop leap stretch reach return "
    "sprint rise shuffle twirl lunge climb approach"
)
"""Without an object of their own, these say how the subject moves: "turns and shoots the ball"."""
TRAVELLING_VERBS = _words("run jump move hop leap sprint step")
"""After these, "up" and "down" begin a place: "runs down the court"."""
PAST_FORMS = {"found": "find", "ground": "grind", "wound": "wind", "bound": "bind"}
"""Verbs in their own right too, but seldom in a caption."""
IDIOMS = {"let": "go", "get": "rid", "take": "hold", "grab": "hold"}
"""Verbs whose object follows this word and "of"."""
PHASE_VERBS = _words("begin start continue keep resume finish stop try attempt proceed prepare")
GIVING_VERBS = _words("give hand pass show throw toss offer bring")

SELDOM_NOUNS = _words(
    "walk go come sit put take get eat lay lie look laugh smile sneeze begin start open close grab "
    "pour enter wash"
)
"""After a noun, these verbs begin a clause and do not end a name: "the door walks in"."""
VERB_PARTNERS = dict.fromkeys(
    BODY_VERBS | _words("head"), _words("to into onto toward towards through away around out")
) | {
    "drink": _words("from some"),
    "jump": _words("on onto into up down"),
    "play": _words("with on"),
    "run": _words("to into through away around out up down"),
    "stand": _words("up by in"),
    "turn": _words("to around away on off"),
    "work": _words("on at"),
}
"""Words that can end a name ("energy drinks"), but are verbs before these ("drinks from")."""
NEGATORS = _words("not never neither nor nobody")
NEGATING_PHRASES = frozenset(
    {("no", "longer"), ("no", "one"), ("instead", "of"), ("rather", "than")}
    | {(word, "to") for word in _words("fail refuse forget unable")}
)

AMOUNTS = _words(
    "pair couple bit lot rest piece amount portion number pinch half some quarter third dozen "
    "quantity plenty remainder bunch bundle batch pile stack heap mound cluster clump lump chunk "
    "hunk slice sliver wedge clove sprig loaf dollop blob glob dab dash drop splash drizzle "
    "sprinkle squirt scrap shred fragment serving helping wad gram kilogram kilo ounce pound "
    "litre liter millilitre milliliter"
)
"""The object of "a pair of gloves" or "a slice of the cake" is what follows "of"."""
SHAPES = _words(
    "ball sheet strip block cube bar stick roll slab square ring disc disk round length strand "
    "coil loop layer head bulb stalk stem ear grain knob pat patch fillet rasher flake segment "
    "section row set load line string tuft bead plank log skein bale deck bouquet scoop sip bite "
    "floret leaf cob rack ream reel spool hank tangle mass"
)
"""Amounts only before a bare noun: "a head of lettuce", but not "the head of the doll"."""
NOT_OBJECTS = _words("time times left right way while moment direction")
DISTANCES = _words("step pace inch meter metre degree bit little")
PLURAL_ONLY = _words(
    "scissors tongs pliers tweezers shears trousers pants shorts jeans goggles clothes sunglasses "
    "eyeglasses spectacles binoculars pyjamas pajamas molasses hummus couscous asparagus"
)
DESCRIBING = _words(
    "red green blue yellow black white brown grey gray pink purple silver golden left right front "
    "rear back top bottom upper lower inner outer middle first second third last next little big "
    "small large tiny long short hot cold warm wet dry clean dirty empty full fresh raw new old "
    "spare extra excess whole remaining round square open loose single half broken frozen flat "
    "steady tight straight shut"
)
"""Words that describe an object and do not name it, although most of them are nouns too."""


def is_particle(word: str, verb_lemma: str) -> bool:
    return word in PARTICLES or verb_lemma in PARTICLES_OF_SOME_VERBS.get(word, ())
