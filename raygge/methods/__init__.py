"""Debiasing methods, one file for each paper. A method says what to minimise, and in what order."""

from raygge.config import lookup
from raygge.methods.base import (
    Answered,
    EpochPlan,
    Group,
    Method,
    Prediction,
    SingleStep,
    Stage,
    Step,
    TypeTable,
)

__all__ = [
    "METHODS",
    "Answered",
    "EpochPlan",
    "Group",
    "Method",
    "Prediction",
    "SingleStep",
    "Stage",
    "Step",
    "TypeTable",
    "method_class",
]

METHODS = {
    "baseline": "raygge.methods.baseline:Baseline",
    "question_only": "raygge.methods.baseline:QuestionOnly",
    "gge": "raygge.methods.gge:GGE",
    "genb": "raygge.methods.genb:GenB",
    "rmlvqa": "raygge.methods.rmlvqa:RMLVQA",
    "hqd_em": "raygge.methods.hqd_em:HQDEM",
    "sum_dq": "raygge.methods.sum_dq:SumDQ",
    "rubi": "raygge.methods.rubi:RUBi",
    "lm": "raygge.methods.lmh:LM",
    "lmh": "raygge.methods.lmh:LMH",
    "lmh_rubi": "raygge.methods.lmh:LMHRUBi",
    "hint": "raygge.methods.hint:HINT",
    "scr": "raygge.methods.scr:SCR",
    "css": "raygge.methods.css:CSS",
    "cf_vqa": "raygge.methods.cf_vqa:CFVQA",
    "adv_reg": "raygge.methods.adv_reg:AdvReg",
    "mfe": "raygge.methods.mfe:MFE",
    "rand_img": "raygge.methods.rand_img:RandImg",
    "poe": "raygge.methods.poe:PoE",
    "lff": "raygge.methods.lff:LfF",
    "dlp": "raygge.methods.dlp:DLP",
    "gvqa": "raygge.methods.gvqa:GVQA",
}


def method_class(name: object) -> type[Method]:
    return lookup("method", name, METHODS, Method)
