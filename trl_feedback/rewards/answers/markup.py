"""Rewrites a reply once, so that the rules that follow meet one kind of emphasis and the key words of one language."""
# ruff: noqa: RUF001

import html
import re
from decimal import Decimal

from ...text.boxes import ANSWER_TAG
from . import units
from .words import CJK, Rule, rewritten

_EMPHASIS = r"b|strong|em|i|u|mark"
_LAYOUT = r"p|div|br|li|ul|ol|h\d|hr|eo[ae]|solution|output|response|result|t[dr]|(?:end|start)_of_turn"
_MARKUP: list[Rule] = [
    (r"<(s|del|strike)>[^<]{0,200}</\1>|(?<!\S)~~[^~\s](?:[^~\n]{0,200}[^~\s,])?~~(?![\w\\])", " "),  # struck out
    (r"<sup>([^<]{1,50})</sup>", r"^{\1}"),
    (r"<sub>([^<]{1,50})</sub>", r"_{\1}"),
    (r"</?(?:span|math|font|code|center|big|small)(?: \w+=[^<>]{0,200})?>", ""),
    *[(rf"<({_EMPHASIS})> *([^<]{{1,200}}?) *</\1>", lambda match: f"**{match[2].strip('*')}**")] * 2,  # they may nest
    (rf"</?(?:{_LAYOUT})(?: \w+=[^<>]{{0,200}})? ?/?>|</s>|\[/INST\]|```\w*(?=\n|\Z)", "\n"),
    (r"<[|｜][\w▁]{3,40}[|｜]>", lambda token: token[0] if ANSWER_TAG.match(token[0]) else "\n"),
    (r"&(?:[a-z]{2,8}|#\w{2,6});", lambda match: html.unescape(match[0]).replace("\xa0", " ")),
    (r"(?<![\w\\])__([^_\n]{1,200})__(?![a-zA-Z\d])|\*\*\*([^*\n]{1,200})\*\*\*", lambda m: f"**{m[1] or m[2]}**"),
    (r"\*\*([-−±])\*\* ?", r"\1"),
    (r"(?<![a-zA-Z\d\\)}^*_`])([*_`])(?=[^\s*_{])([^*_`\n]{1,80})(?<=\S)\1(?![a-zA-Z\d*_{(\\])", r"\2"),
]

_NUMBER = r"\d{1,20}(?:,\d{3}){0,6}(?:\.\d{1,20})?"
_SCALES = {"百": 2, "백": 2, "千": 3, "천": 3, "万": 4, "萬": 4, "만": 4, "亿": 8, "億": 8, "억": 8, "兆": 12}
_SCALE = rf"[{''.join(_SCALES)}](?![米克瓦焦帕卡分큼])"
_UNIT = "|".join(sorted((name for name in units.NAMES if re.match(CJK, name)), key=lambda name: (-len(name), name)))
_VALUE = r"(?= ?[*$(]{0,4}(?:[-−±\d\\√π]|[A-J](?![a-zA-Z])))"  # comes next
_LETTER = r"(?=[ :*$(]{0,6}(?:\\\w+\{)?[A-J](?![a-zA-Z]))"
_AFTER_VALUE = r"(?<=[\d$*)}A-J])"
_OPTION = r"[选選]项|選項|選択肢|선택지|보기"
# Each phrase becomes the English that the rules know. One that changes a number's value keeps its place, and gets a
# word beside the number that does so in English.
_GLOSSES: list[Rule] = [
    (r"[！-～]", lambda match: chr(ord(match[0]) - 0xFEE0) + " " * (match[0] in "；？")),
    (rf"、|,(?={CJK})|(?<={CJK}),", ", "),
    (r"。", ". "),
    (rf"(?<=\d) ?\(({CJK}{{1,4}})\)", r"\1"),  # a unit in brackets
    (r"[「『」』\u3000]", " "),
    (rf"(?<![\d.,])(?:{_NUMBER} ?(?:{_SCALE}){{1,2}} ?){{1,4}}(?:\d{{3,4}}(?!\d))?", lambda m: f"{_scaled(m[0])} "),
    (rf"(?<![\d.,])({_NUMBER}) ?(?:分之|分の|분의) ?({_NUMBER})", r"\\frac{\2}{\1}"),
    (rf"百分之 ?({_NUMBER})", r"\1%"),
    (rf"(?:正负|正負|プラスマイナス|플러스 ?마이너스) ?{_VALUE}", " ±"),
    (rf"(?:[负負]的?|零下|氷点下|マイナス|마이너스|영하|음의) ?{_VALUE}", " -"),
    (rf"(?:根[号號]|ルート|루트) ?{_VALUE}", "√"),
    (r"(?:如果|假[设設如定]|倘?若(?!干)|もし|仮に|만약|만일)", " if "),
    (r"不(?:认为|觉得)", " not think "),
    (r"【(?:正[确確]|参考)?(?:答案?|正解|解答|정답)】 ?:?|\[(?:答案|正解|정답)\]", "\nAnswer: "),
    (r"(?:不[应應能该該会會可要]{0,2}|没有?|别|无法|[误错])[选選][择擇]?(?![项項])|排除|舍去", " rule out "),
    (r"(?:错误|錯誤|不正确)的?(?:答案|选项)[是为為]|(?:誤答|오답)[は은]", " not "),
    (
        rf"(?:答案|答え|正解|正答|解答(?=は)|(?<![가-힣])정?답|正[确確]的?(?:{_OPTION}))"
        r"[* ]{0,3}(?:(?:应该?|應該?|就)?[是为為选選]|[は은]|(?=:)),? ?:?"
        rf"|(?:答案|答|정답){_LETTER}|[选選][择擇]?(?:{_OPTION})?{_LETTER}",
        " answer is ",
    ),
    (rf"(?:正[确確]的是|正しいのは|옳은 것은){_LETTER}", " answer is "),
    (
        r"(?:所以|因此|よって|したがって|따라서|그러므로)[是为]?,? ?"
        r"([*$(]{0,3}[A-J][*$)]{0,3}) ?(?:です|である|이다|입니다)?(?=[. ]*\Z)",
        r" so \1",
    ),
    (rf"(?:对应|對應|符合)的?(?:{_OPTION})[是为]?", " corresponds to option "),
    (rf"(?:{_OPTION}) ?{_LETTER}", " option "),
    (rf"{_AFTER_VALUE} ?(?:{_OPTION}|[项項]|번(?![째가-힣]{{2}}))", " "),
    (
        rf"{_AFTER_VALUE}(?:(?: ?{CJK}){{0,6}}? ?(?:ではな|ではあり|じゃな|でな[いく]|誤り|間違|不正解"
        r"|正しくな|不適|除外|아[니닙닌님]|틀[리린렸립]|오답|옳지 않|제외)| ?(?:显然|肯定|[是也均都]){0,2}"
        rf"(?:[错錯]|有误|不正[确確]|不[对對]|不符|不合|不成立|不是正?[确確答])){CJK}*",
        " is wrong ",
    ),
    (
        rf"{_AFTER_VALUE}(?: ?{CJK}){{0,6}}? ?(?:なら|とすると|と仮定|だとす|[이라]라?면|가정|[吗嗎]|的话|ですか|일까)",
        " ? ",
    ),
    (
        r"(?<=[A-J$*)]) ?(?:[是为為がは이가] ?)?"
        r"(?:正[确確]|符合题意|正し[いく]|正解|答え|を選|정답|[을를] 선택|맞[다습]|옳[다습])",
        " is correct ",
    ),
    (r"(?<![^\s,.])(?:不[对對]|[错錯]了|いや|違う|아니다?)(?=[,.!])", " that is wrong"),
    (r"等等|但是?|不过|其实|しかし|実は|하지만|잠깐", r" \g<0> but "),
    (r"或[者是]?|也(?:可能|许)是?|还是|または|又は|あるいは|もしくは|또는|혹은|아니면", " or "),
    (rf"{_AFTER_VALUE} ?(?:[和与與及到至かやと와과나]|이나|から|에서){_VALUE}", " or "),
    (r"且|かつ", " ∧ "),
    (r"其中|ただし|(?<![가-힣])단(?=,),?", " where "),
    (
        rf"(?:[不没][^\W\d_a-zA-Z]{{0,3}}[是为為于於到有过]|[并並]?非|(?<![等位属由对])[于於]|超[过過]|不[足满]|至[少多]|除了?"
        rf"|(?:分之|分の|분의)|적어도|少なくとも){_VALUE}",
        r"\g<0> not ",
    ),
    (
        rf"(?<=\d)(?= ?(?:[的の의成折割乗十]|次方|제곱|[平立]方(?! ?{CJK})|{CJK}{{0,3}} ?"
        r"(?:以[上下内外]|未満|超|多(?!少)|[余半]|より|이[상하내]|미만|초과|보다|반(?![가-힣]))))",
        " ish ",
    ),
    (
        rf"(?<=\d) ?([平立]方)?({_UNIT})(?:[每/]({_UNIT}))?",
        lambda m: f" {m[1] or ''} {m[2]}" + f"/{m[3]}" * bool(m[3]) + " ",
    ),
    (rf"(?<=[^\s/])(?<!{CJK})(?={CJK})|(?<={CJK})(?=[^\s/.,:;!?])(?!{CJK})", " "),
    (r"(?<=\S)  +", " "),
]


def plain(reply: str) -> str:
    """`reply` with `**` as its only emphasis, no other markup, and Chinese, Japanese and Korean glossed."""
    return glossed(rewritten(reply, _MARKUP))


def glossed(text: str) -> str:
    """`text` with its Chinese, Japanese and Korean words set apart from its numbers, and the key ones in English."""
    return rewritten(text, _GLOSSES) if re.search(f"{CJK}|[！-～、。]", text) else text


def _scaled(number: str) -> str:
    """The digits of a number such as 3万5千. A larger scale multiplies all that is smaller before it."""
    terms: list[Decimal] = []
    for part in re.findall(r"[\d.]+|[^\d. ]", number.replace(",", "")):
        if part not in _SCALES:
            terms.append(Decimal(part))
            continue
        scale, group = 10 ** _SCALES[part], terms.pop()
        while terms and terms[-1] < scale:
            group += terms.pop()
        terms.append(group * scale)
    return format(sum(terms, Decimal()).normalize(), "f")
