"""The architecture settings of SAECON. The defaults are the paper's."""

from typing import Literal

from pydantic import Field, model_validator

from saecon_jax.config.base import Count, Fraction, NonNegative, Probability, Section


class BiLSTMConfig(Section):
    """The global context layer."""

    enabled: bool = Field(True, description="run a BiLSTM over the sentence")
    width: Count = Field(240, description="BiLSTM state width")


class SGCNConfig(Section):
    """The syntactic context layers."""

    enabled: bool = Field(True, description="pass messages along the dependency tree")
    layers: Count = Field(2, description="number of SGCN layers")
    hidden_width: Count = Field(256, description="width of all SGCN layers but the last")
    width: Count = Field(240, description="width of the last SGCN layer")
    directed: bool = Field(True, description="give each edge direction its own parameters")
    gated: bool = Field(True, description="scale each message by a learned gate")


class AnalyzerConfig(Section):
    """The sentiment analyzer."""

    enabled: bool = Field(True, description="use the analyzer, and the sentiment and domain tasks")
    width: Count = Field(240, description="analyzer output width")
    heads: Count = Field(12, description="analyzer attention heads; must divide its width")
    focus: Literal["cdw", "cdm"] = Field(
        "cdw", description="down-weight (cdw) or mask (cdm) distant words"
    )
    threshold: NonNegative = Field(
        4, description="tree distance up to which a word has full weight"
    )
    pretrain_epochs: int = Field(0, ge=0, description="epochs to pretrain it alone, then freeze it")


class PoolingConfig(Section):
    """Direct pooling of the encoder's vectors, which the paper does not have."""

    enabled: bool = Field(False, description="also use the mean entity and sentence vectors")
    width: Count = Field(384, description="pooling output width")


class HeadConfig(Section):
    """The comparison classifier."""

    entity_layer: bool = Field(True, description="first apply a shared layer to each entity")
    width: Count = Field(720, description="width of the classifier's hidden layer")
    dropout: Fraction = Field(0.2, description="dropout rate of that layer")


class DomainConfig(Section):
    """Domain adaptation."""

    enabled: bool = Field(True, description="train a domain classifier behind gradient reversal")
    alpha: NonNegative = Field(1.0, description="strength of the reversed gradient")
    loss_weight: NonNegative = Field(1.0, description="weight of the domain loss")
    prior_correction: Probability = Field(
        0.0, alias="backoff", description="fraction of the prior of none to remove on reviews"
    )


class ArchitectureConfig(Section):
    """Which layers SAECON has, and their sizes."""

    bilstm: BiLSTMConfig = BiLSTMConfig()
    sgcn: SGCNConfig = SGCNConfig()
    analyzer: AnalyzerConfig = AnalyzerConfig()
    pooling: PoolingConfig = PoolingConfig()
    head: HeadConfig = HeadConfig()
    domain: DomainConfig = DomainConfig()

    @property
    def freezes_analyzer(self) -> bool:
        """Whether the analyzer is pretrained and then frozen."""
        return self.analyzer.enabled and self.analyzer.pretrain_epochs > 0

    @property
    def adapts_domains(self) -> bool:
        """Whether there is a domain loss, which needs a trainable analyzer."""
        return self.domain.enabled and self.analyzer.enabled and not self.freezes_analyzer

    @model_validator(mode="after")
    def _validate_layers(self) -> "ArchitectureConfig":
        analyzer = self.analyzer
        if not any(part.enabled for part in (self.bilstm, self.sgcn, analyzer, self.pooling)):
            raise ValueError("all layers are disabled; enable bilstm, sgcn, analyzer or pooling")
        if analyzer.enabled and analyzer.width % analyzer.heads:
            raise ValueError(
                f"analyzer.heads={analyzer.heads} does not divide analyzer.width={analyzer.width}"
            )
        return self
